# With gate = "private": a REST API that can be reached only through one interface endpoint.

locals {
  private_gates    = var.gate == "private" ? 1 : 0
  own_endpoints    = var.gate_endpoint_id == "" ? local.private_gates : 0
  gate_endpoint_id = join("", [var.gate_endpoint_id], aws_vpc_endpoint.gate[*].id)
  gate_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = "*"
      Action    = "execute-api:Invoke"
      Resource  = "arn:${local.partition}:execute-api:${local.here}:${local.gate_api_id}/*"
      Condition = { StringEquals = { "aws:SourceVpce" = local.gate_endpoint_id } }
    }]
  })
}

resource "aws_security_group" "gate" {
  count       = local.own_endpoints
  name_prefix = "${local.gate_name}-"
  description = "Admits the control plane to the gate of lastcall."
  vpc_id      = var.gate_vpc_id
  tags        = var.tags

  ingress {
    description     = "The API server calls the webhook."
    protocol        = "tcp"
    from_port       = 443
    to_port         = 443
    security_groups = [var.gate_source_group_id]
  }

  lifecycle {
    precondition {
      condition     = var.gate_vpc_id != "" && length(var.gate_subnet_ids) > 0 && var.gate_source_group_id != ""
      error_message = "The private gate needs gate_vpc_id, gate_subnet_ids and gate_source_group_id, or else gate_endpoint_id. `lastcall doctor --before-install` prints them."
    }
  }
}

resource "aws_vpc_endpoint" "gate" {
  count              = local.own_endpoints
  vpc_endpoint_type  = "Interface"
  service_name       = "com.amazonaws.${local.region}.execute-api"
  vpc_id             = var.gate_vpc_id
  subnet_ids         = var.gate_subnet_ids
  security_group_ids = [aws_security_group.gate[0].id]
  # Private DNS would cut the whole VPC off from every public API of API Gateway.
  private_dns_enabled = false
  tags                = var.tags
  # The API refers to this endpoint, so naming the API in this policy would be a dependency cycle.
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = "*"
      Action    = "execute-api:Invoke"
      Resource  = "arn:${local.partition}:execute-api:${local.here}:*/gate/POST/*"
    }]
  })
}

resource "aws_api_gateway_rest_api" "gate" {
  count = local.private_gates
  name  = "lastcall-${var.cluster_name}"
  tags  = var.tags

  # The association gives the API a public DNS name with the endpoint's private addresses.
  endpoint_configuration {
    types            = ["PRIVATE"]
    vpc_endpoint_ids = [local.gate_endpoint_id]
  }

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_api_gateway_rest_api_policy" "gate" {
  count       = local.private_gates
  rest_api_id = aws_api_gateway_rest_api.gate[0].id
  policy      = local.gate_policy
}

resource "aws_api_gateway_resource" "gate" {
  count       = local.private_gates
  rest_api_id = aws_api_gateway_rest_api.gate[0].id
  parent_id   = aws_api_gateway_rest_api.gate[0].root_resource_id
  path_part   = "{secret}"
}

resource "aws_api_gateway_method" "gate" {
  # checkov:skip=CKV_AWS_59:The API server cannot sign a request. The API's policy and the secret guard it.
  # checkov:skip=CKV2_AWS_53:The function validates each AdmissionReview itself.
  count         = local.private_gates
  rest_api_id   = aws_api_gateway_rest_api.gate[0].id
  resource_id   = aws_api_gateway_resource.gate[0].id
  http_method   = "POST"
  authorization = "NONE"
}

resource "aws_api_gateway_integration" "gate" {
  count                   = local.private_gates
  rest_api_id             = aws_api_gateway_rest_api.gate[0].id
  resource_id             = aws_api_gateway_resource.gate[0].id
  http_method             = aws_api_gateway_method.gate[0].http_method
  type                    = "AWS_PROXY"
  integration_http_method = "POST"
  uri                     = aws_lambda_function.gate[0].invoke_arn
  timeout_milliseconds    = 10000
}

resource "aws_api_gateway_deployment" "gate" {
  count       = local.private_gates
  rest_api_id = aws_api_gateway_rest_api.gate[0].id
  # A change to the policy or to the function takes effect only with a new deployment.
  triggers   = { policy = sha1(local.gate_policy), function = aws_api_gateway_integration.gate[0].uri }
  depends_on = [aws_api_gateway_rest_api_policy.gate]

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_api_gateway_stage" "gate" {
  # checkov:skip=CKV_AWS_73:A trace would hold the secret path.
  # checkov:skip=CKV_AWS_76:An access log could hold the secret path.
  # checkov:skip=CKV_AWS_120:A cached answer would be wrong for the next eviction.
  # checkov:skip=CKV2_AWS_4:An execution log would hold the secret path.
  # checkov:skip=CKV2_AWS_51:The backend is a function, which only this API may invoke.
  count         = local.private_gates
  rest_api_id   = aws_api_gateway_rest_api.gate[0].id
  deployment_id = aws_api_gateway_deployment.gate[0].id
  stage_name    = "gate"
  tags          = var.tags
}

resource "aws_api_gateway_method_settings" "gate" {
  # checkov:skip=CKV_AWS_225:A cached answer would be wrong for the next eviction.
  count       = local.private_gates
  rest_api_id = aws_api_gateway_rest_api.gate[0].id
  stage_name  = aws_api_gateway_stage.gate[0].stage_name
  method_path = "*/*"

  settings {
    throttling_burst_limit = local.gate_burst
    throttling_rate_limit  = local.gate_rate
  }
}
