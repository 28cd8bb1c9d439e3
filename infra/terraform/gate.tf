# The gate: a second function behind API Gateway, which the cluster's API server calls.

locals {
  gates      = var.gate == "false" ? 0 : 1
  gate_name  = "${local.name}-gate"
  gate_token = var.gate_token != "" ? var.gate_token : join("", random_password.gate[*].result)

  gate_api_id = join("", aws_apigatewayv2_api.gate[*].id, aws_api_gateway_rest_api.gate[*].id)
  gate_endpoint = (
    var.gate == "private"
    ? "https://${local.gate_api_id}-${local.gate_endpoint_id}.execute-api.${local.region}.${data.aws_partition.this.dns_suffix}/gate"
    : join("", aws_apigatewayv2_api.gate[*].api_endpoint)
  )

  # A throttled call lets its eviction through. The burst covers eleven nodes of 110 pods at once,
  # and is the most that some regions allow. The rate covers 22 such nodes, retried every 5 seconds.
  gate_burst = 1250
  gate_rate  = 500
}

resource "random_password" "gate" {
  count   = local.gates
  length  = 48
  special = false
  # Setting or clearing gate_token generates a new secret, so that an old one never comes back.
  keepers = { is_used = var.gate_token == "" }
}

resource "aws_cloudwatch_log_group" "gate" {
  # checkov:skip=CKV_AWS_338:log_retention_days sets the retention. A drain's history is kept for 30 days too.
  count             = local.gates
  name              = "/aws/lambda/${local.gate_name}"
  retention_in_days = var.log_retention_days
  kms_key_id        = local.key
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
    Statement = concat([
      {
        Sid      = "Logs"
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = "${aws_cloudwatch_log_group.gate[0].arn}:*"
      },
      { Sid = "Events", Effect = "Allow", Action = "sqs:SendMessage", Resource = aws_sqs_queue.main.arn },
      { Sid = "Journal", Effect = "Allow", Action = "dynamodb:BatchGetItem", Resource = aws_dynamodb_table.journal.arn },
      { Sid = "Cluster", Effect = "Allow", Action = "eks:DescribeCluster", Resource = local.cluster_arn },
      {
        Sid       = "Hints"
        Effect    = "Allow"
        Action    = "dynamodb:PutItem"
        Resource  = aws_dynamodb_table.journal.arn
        Condition = { "ForAllValues:StringEquals" = { "dynamodb:LeadingKeys" = ["hints#${var.cluster_name}"] } }
      },
    ], local.using_key)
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
  # checkov:skip=CKV_AWS_50:A trace would hold the secret path.
  # checkov:skip=CKV_AWS_115:A throttled call lets its eviction through. The API's stage limits the rate.
  # checkov:skip=CKV_AWS_116:The function is never invoked asynchronously.
  # checkov:skip=CKV_AWS_272:The zip is built by its user, or checked against a release's SHA256SUMS.
  count            = local.gates
  function_name    = local.gate_name
  description      = "Makes evictions wait on the leaving nodes of cluster ${var.cluster_name}."
  filename         = var.package
  source_code_hash = local.package_hash
  handler          = "lastcall.gate.handler"
  runtime          = "python3.13"
  architectures    = [var.architecture]
  # This buys a whole core. A drain calls the gate for all pods at once, so most calls start cold.
  memory_size = 1769
  timeout     = 10 # The API server waits no longer.
  role        = aws_iam_role.gate[0].arn
  kms_key_arn = local.key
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
      # `lastcall gate` reads the gate's URL from these variables.
      LASTCALL_GATE_ENDPOINT = local.gate_endpoint
    }
  }
  depends_on = [aws_iam_role_policy.gate, aws_iam_role_policy_attachment.gate_vpc]
}

resource "aws_lambda_permission" "gate" {
  count         = local.gates
  function_name = aws_lambda_function.gate[0].function_name
  action        = "lambda:InvokeFunction"
  principal     = "apigateway.amazonaws.com"
  source_arn    = "arn:${local.partition}:execute-api:${local.here}:${local.gate_api_id}/*"
}
