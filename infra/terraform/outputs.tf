output "version" {
  description = "This module's release. `lastcall doctor` gives that of the package."
  value       = "0.3.0"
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
