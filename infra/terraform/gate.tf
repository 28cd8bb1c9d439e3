# The gate: a second function behind an HTTP API, which the cluster's API server calls.

locals {
  gates      = var.gate ? 1 : 0
  gate_name  = "${local.name}-gate"
  gate_token = var.gate_token != "" ? var.gate_token : join("", random_password.gate[*].result)
}

resource "random_password" "gate" {
  count   = local.gates
  length  = 48
  special = false
  # So that a secret that was rotated out never comes back.
  keepers = { is_used = var.gate_token == "" }
}

resource "aws_cloudwatch_log_group" "gate" {
  count             = local.gates
  name              = "/aws/lambda/${local.gate_name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

resource "aws_iam_role" "gate" {
  count                = local.gates
  name                 = "${local.gate_name}-${local.region}"
  permissions_boundary = local.boundary
  assume_role_policy   = local.lambda_may_assume
  tags                 = var.tags
}

resource "aws_iam_role_policy_attachment" "gate_vpc" {
  count      = local.in_vpc ? local.gates : 0
  role       = aws_iam_role.gate[0].name
  policy_arn = local.vpc_policy
}

resource "aws_iam_role_policy" "gate" {
  count = local.gates
  name  = "run"
  role  = aws_iam_role.gate[0].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid      = "Logs"
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = "${aws_cloudwatch_log_group.gate[0].arn}:*"
      },
      { Sid = "Events", Effect = "Allow", Action = "sqs:SendMessage", Resource = aws_sqs_queue.main.arn },
      { Sid = "Journal", Effect = "Allow", Action = "dynamodb:BatchGetItem", Resource = aws_dynamodb_table.journal.arn },
      { Sid = "Cluster", Effect = "Allow", Action = "eks:DescribeCluster", Resource = local.cluster_arn },
    ]
  })
}

resource "aws_eks_access_entry" "gate" {
  count             = var.create_access_entry ? local.gates : 0
  cluster_name      = var.cluster_name
  principal_arn     = aws_iam_role.gate[0].arn
  kubernetes_groups = ["lastcall-gate"]
  tags              = var.tags
}

resource "aws_lambda_function" "gate" {
  count            = local.gates
  function_name    = local.gate_name
  description      = "Makes evictions wait on the leaving nodes of cluster ${var.cluster_name}."
  filename         = var.package
  source_code_hash = local.package_hash
  handler          = "lastcall.gate.handler"
  runtime          = "python3.13"
  architectures    = [var.architecture]
  # A whole core. A drain is one call for each pod at once, so most are cold starts.
  memory_size = 1769
  timeout     = 10 # The API server waits no longer.
  role        = aws_iam_role.gate[0].arn
  tags        = var.tags

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.gate[0].name
  }

  dynamic "vpc_config" {
    for_each = local.in_vpc ? [1] : []
    content {
      subnet_ids         = var.subnet_ids
      security_group_ids = concat(var.security_group_ids, aws_security_group.interfaces[*].id)
    }
  }

  environment {
    variables = {
      LASTCALL_CLUSTER_NAME        = var.cluster_name
      LASTCALL_QUEUE_URL           = aws_sqs_queue.main.url
      LASTCALL_TABLE_NAME          = aws_dynamodb_table.journal.name
      LASTCALL_MODE                = var.mode
      LASTCALL_GATE_TOKEN          = local.gate_token
      LASTCALL_GATE_PREVIOUS_TOKEN = var.gate_previous_token
      # For `lastcall gate`, which reads the whole URL from here.
      LASTCALL_GATE_ENDPOINT = aws_apigatewayv2_api.gate[0].api_endpoint
    }
  }
  depends_on = [aws_iam_role_policy.gate, aws_iam_role_policy_attachment.gate_vpc]
}

resource "aws_apigatewayv2_api" "gate" {
  count         = local.gates
  name          = "lastcall-${var.cluster_name}"
  protocol_type = "HTTP"
  tags          = var.tags
}

resource "aws_apigatewayv2_integration" "gate" {
  count                  = local.gates
  api_id                 = aws_apigatewayv2_api.gate[0].id
  integration_type       = "AWS_PROXY"
  integration_uri        = aws_lambda_function.gate[0].arn
  payload_format_version = "2.0"
  timeout_milliseconds   = 10000
}

# The API server cannot sign a request. The function checks the secret.
resource "aws_apigatewayv2_route" "gate" {
  count     = local.gates
  api_id    = aws_apigatewayv2_api.gate[0].id
  route_key = "POST /{secret}"
  target    = "integrations/${aws_apigatewayv2_integration.gate[0].id}"
}

# It has no access log, which could hold the secret path.
resource "aws_apigatewayv2_stage" "gate" {
  count       = local.gates
  api_id      = aws_apigatewayv2_api.gate[0].id
  name        = "$default"
  auto_deploy = true
  tags        = var.tags

  # A throttled call lets its eviction through. The burst is five nodes of 110 pods at once, and
  # the rate is nine such nodes whose evictor asks again every 5 seconds.
  default_route_settings {
    throttling_burst_limit = 600
    throttling_rate_limit  = 200
  }
}

resource "aws_lambda_permission" "gate" {
  count         = local.gates
  function_name = aws_lambda_function.gate[0].function_name
  action        = "lambda:InvokeFunction"
  principal     = "apigateway.amazonaws.com"
  source_arn    = "arn:${local.partition}:execute-api:${local.here}:${aws_apigatewayv2_api.gate[0].id}/*"
}
