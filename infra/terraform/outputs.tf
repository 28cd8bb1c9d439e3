output "version" {
  description = "This module's release. `lastcall doctor` gives that of the package."
  value       = "0.4.0"
}

output "function_name" {
  value = aws_lambda_function.main.function_name
}

output "queue_url" {
  value = aws_sqs_queue.main.url
}

output "table_name" {
  value = aws_dynamodb_table.journal.name
}

output "log_group_name" {
  value = aws_cloudwatch_log_group.function.name
}

output "role_arn" {
  value = aws_iam_role.function.arn
}

output "aws_auth_entry" {
  description = "With create_access_entry = false, add this line to mapRoles in kube-system/aws-auth."
  value       = "- {rolearn: '${aws_iam_role.function.arn}', username: lastcall, groups: [lastcall]}"
}

output "gate_function_name" {
  description = "Empty without the gate."
  value       = local.gates > 0 ? aws_lambda_function.gate[0].function_name : ""
}

output "gate_aws_auth_entry" {
  description = "With the gate and create_access_entry = false, add this line to mapRoles too."
  value       = local.gates > 0 ? "- {rolearn: '${aws_iam_role.gate[0].arn}', username: lastcall-gate, groups: [lastcall-gate]}" : ""
}

output "gate_manifest" {
  description = "What `lastcall gate` prints: the gate's RBAC and webhook configuration, with the secret."
  sensitive   = true
  value = local.gates > 0 ? replace(
    file("${path.module}/gate.yaml"),
    "https://gate.invalid/SECRET",
    "${local.gate_endpoint}/${local.gate_token}",
  ) : ""
  # The cluster must not get a new secret before the gate function accepts that secret.
  depends_on = [aws_lambda_function.gate, aws_lambda_permission.gate, aws_apigatewayv2_route.gate, aws_apigatewayv2_stage.gate, aws_api_gateway_method_settings.gate]
}
