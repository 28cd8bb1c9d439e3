resource "aws_cloudwatch_log_group" "function" {
  name              = "/aws/lambda/${local.name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

resource "aws_dynamodb_table" "journal" {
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
  ttl {
    attribute_name = "expires_at"
    enabled        = true
  }
}

resource "aws_lambda_function" "main" {
  function_name = local.name
  description   = "Drains the leaving nodes of cluster ${var.cluster_name}."
  filename      = var.package
  # A destroy needs no package.
  source_code_hash = fileexists(var.package) ? filebase64sha256(var.package) : null
  handler          = "lastcall.app.handler"
  runtime          = "python3.13"
  architectures    = [var.architecture]
  memory_size      = var.memory_size
  timeout          = 30
  role             = aws_iam_role.function.arn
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
    variables = {
      LASTCALL_CLUSTER_NAME                = var.cluster_name
      LASTCALL_QUEUE_URL                   = aws_sqs_queue.main.url
      LASTCALL_TABLE_NAME                  = aws_dynamodb_table.journal.name
      LASTCALL_HOOK_NAME                   = var.hook_name
      LASTCALL_MODE                        = var.mode
      LASTCALL_FOLLOW_AUTOSCALER           = var.follow_autoscaler
      LASTCALL_FOLLOW_MAINTENANCE          = var.follow_maintenance
      LASTCALL_ON_REBALANCE                = var.on_rebalance
      LASTCALL_REBALANCE_WAIT              = var.rebalance_wait
      LASTCALL_STEER_REFRESH               = var.steer_refresh
      LASTCALL_LAUNCH_WAIT                 = var.launch_wait
      LASTCALL_MAX_HOLD                    = var.max_hold
      LASTCALL_MAX_OVERTIME                = var.max_overtime
      LASTCALL_AT_DEADLINE                 = var.at_deadline
      LASTCALL_NLB_MIN_DRAIN               = var.nlb_min_drain
      LASTCALL_WATCH_ONLY                  = var.watch_only
      LASTCALL_CONTROLLER_WAIT             = var.controller_wait
      LASTCALL_REPLACEMENT_WAIT            = var.replacement_wait
      LASTCALL_BALANCER_RATE               = var.balancer_rate
      LASTCALL_BALANCER_BURST              = var.balancer_burst
      LASTCALL_ORDER                       = var.order
      LASTCALL_MAX_PARALLEL                = var.max_parallel == null ? "" : tostring(var.max_parallel)
      LASTCALL_BARE_PODS                   = var.bare_pods
      LASTCALL_DAEMONSETS                  = var.daemonsets
      LASTCALL_VOLUME_WAIT                 = var.volume_wait
      LASTCALL_FLUSH_PAUSE                 = var.flush_pause
      LASTCALL_REPLACE_PODS                = var.replace_pods
      LASTCALL_ENDPOINT_LAG                = var.endpoint_lag
      LASTCALL_JOB_WAIT                    = var.job_wait
      LASTCALL_BUDGET_WAIT                 = var.budget_wait
      LASTCALL_UNREADY_WAIT                = var.unready_wait
      LASTCALL_SESSION_SELECTOR            = var.session_selector
      LASTCALL_SHINYPROXY_SERVER_SELECTOR  = var.shinyproxy_server_selector
      LASTCALL_SHINYPROXY_SESSIONS_SURVIVE = var.shinyproxy_sessions_survive
      LASTCALL_STOP_ORPHANS                = var.stop_orphans
      LASTCALL_OUTCOME_TOPIC_ARN           = var.outcome_topic_arn
    }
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
  depends_on = [aws_iam_role_policy.run, aws_iam_role_policy.lifecycle_actions, aws_iam_role_policy_attachment.vpc]
}

# The function wakes itself through its own queue. Each drain's deadline bounds that loop.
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
