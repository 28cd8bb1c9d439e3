# With gate = true: an HTTP API, which anyone can reach.

locals {
  public_gates = var.gate == "true" ? 1 : 0
}

resource "aws_apigatewayv2_api" "gate" {
  count         = local.public_gates
  name          = "lastcall-${var.cluster_name}"
  protocol_type = "HTTP"
  tags          = var.tags
}

resource "aws_apigatewayv2_integration" "gate" {
  count                  = local.public_gates
  api_id                 = aws_apigatewayv2_api.gate[0].id
  integration_type       = "AWS_PROXY"
  integration_uri        = aws_lambda_function.gate[0].arn
  payload_format_version = "2.0"
  timeout_milliseconds   = 10000
}

resource "aws_apigatewayv2_route" "gate" {
  # checkov:skip=CKV_AWS_309:The API server cannot sign a request. The function checks the secret.
  count     = local.public_gates
  api_id    = aws_apigatewayv2_api.gate[0].id
  route_key = "POST /{secret}"
  target    = "integrations/${aws_apigatewayv2_integration.gate[0].id}"
}

resource "aws_apigatewayv2_stage" "gate" {
  # checkov:skip=CKV_AWS_76:An access log could hold the secret path.
  count       = local.public_gates
  api_id      = aws_apigatewayv2_api.gate[0].id
  name        = "$default"
  auto_deploy = true
  tags        = var.tags

  default_route_settings {
    throttling_burst_limit = local.gate_burst
    throttling_rate_limit  = local.gate_rate
  }
}
