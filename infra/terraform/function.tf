resource "aws_cloudwatch_log_group" "function" {
  # checkov:skip=CKV_AWS_338:log_retention_days sets the retention. A drain's history is kept for 30 days too.
  name              = "/aws/lambda/${local.name}"
  retention_in_days = var.log_retention_days
  kms_key_id        = local.key
  tags              = var.tags
}

resource "aws_dynamodb_table" "journal" {
  # checkov:skip=CKV_AWS_28:Restoring the table would make finished drains act on nodes again.
  # checkov:skip=CKV_AWS_119:kms_key_arn sets a key of your own.
  name         = "${local.name}-journal"
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "pk"
  range_key    = "sk"
  tags         = var.tags

  attribute {
    name = "pk"
    type = "S"
  }
  attribute {
    name = "sk"
    type = "S"
  }
  server_side_encryption {
    enabled     = local.key != null
    kms_key_arn = local.key
  }
  ttl {
    attribute_name = "expires_at"
    enabled        = true
  }
}

resource "aws_lambda_function" "main" {
  # checkov:skip=CKV_AWS_50:Each drain has its own timeline in the journal and the log.
  # checkov:skip=CKV_AWS_115:The one message group of the FIFO queue allows one invocation at a time.
  # checkov:skip=CKV_AWS_116:The function is never invoked asynchronously. The queue has a dead-letter queue.
  # checkov:skip=CKV_AWS_272:The zip is built by its user, or checked against a release's SHA256SUMS.
  function_name    = local.name
  description      = "Drains the leaving nodes of cluster ${var.cluster_name}."
  filename         = var.package
  source_code_hash = local.package_hash
  handler          = "lastcall.app.handler"
  runtime          = "python3.13"
  architectures    = [var.architecture]
  memory_size      = var.memory_size
  timeout          = 30
  role             = aws_iam_role.function.arn
  kms_key_arn      = local.key
  tags             = var.tags

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.function.name
  }

  dynamic "vpc_config" {
    for_each = local.in_vpc ? [1] : []
    content {
      subnet_ids         = var.subnet_ids
      security_group_ids = concat(var.security_group_ids, aws_security_group.interfaces[*].id)
    }
  }

  environment {
    variables = merge(local.settings, {
      LASTCALL_QUEUE_URL  = aws_sqs_queue.main.url
      LASTCALL_TABLE_NAME = aws_dynamodb_table.journal.name
      # `lastcall gate` and `lastcall doctor` find the gate function by this variable.
      LASTCALL_GATE_FUNCTION = join("", aws_lambda_function.gate[*].function_name)
      # From this sender, the function accepts only reports of evictions, and no commands.
      LASTCALL_GATE_ROLE_ID = join("", aws_iam_role.gate[*].unique_id)
    })
  }

  lifecycle {
    precondition {
      condition     = !local.in_vpc || length(var.security_group_ids) > 0
      error_message = "subnet_ids needs security_group_ids too."
    }
    precondition {
      condition     = !local.in_vpc || length(var.security_group_ids) <= 4
      error_message = "security_group_ids takes four groups at most. Lambda allows five, and the module adds one."
    }
  }
  depends_on = [aws_iam_role_policy.run, aws_iam_role_policy.lifecycle_actions, aws_iam_role_policy.other_clusters, aws_iam_role_policy_attachment.vpc]
}

# The function wakes itself through its own queue, which Lambda would stop as a recursive loop.
# Each drain's deadline ends that loop.
resource "aws_lambda_function_recursion_config" "main" {
  function_name  = aws_lambda_function.main.function_name
  recursive_loop = "Allow"
}

resource "aws_lambda_event_source_mapping" "queue" {
  function_name           = aws_lambda_function.main.function_name
  event_source_arn        = aws_sqs_queue.main.arn
  enabled                 = true
  batch_size              = 10
  function_response_types = ["ReportBatchItemFailures"]
  tags                    = var.tags
  depends_on              = [aws_lambda_function_recursion_config.main, aws_eks_access_entry.function]
}
