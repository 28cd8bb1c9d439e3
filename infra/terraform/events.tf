locals {
  sqs_encrypts = var.kms_key_arn == "" ? true : null # With a KMS key, the provider accepts only null.

  rules = {
    # This matches hooks of any name, because a group in observe mode may have only another tool's.
    hook = {
      description = "Instances that wait on a lifecycle hook, and instance refreshes."
      enabled     = true
      schedule    = null
      pattern = jsonencode({
        source = ["aws.autoscaling"]
        detail-type = [
          "EC2 Instance-terminate Lifecycle Action",
          "EC2 Instance-launch Lifecycle Action",
          { prefix = "EC2 Auto Scaling Instance Refresh" },
        ]
      })
    }
    spot = {
      description = "Instances that EC2 takes back in two minutes."
      enabled     = true
      schedule    = null
      pattern = jsonencode({
        source = ["aws.ec2"]
        detail-type = [
          "EC2 Spot Instance Interruption Warning",
          "EC2 Capacity Reservation Instance Interruption Warning",
        ]
      })
    }
    maintenance = {
      description = "Maintenance that AWS has scheduled for an instance."
      enabled     = var.follow_maintenance
      schedule    = null
      pattern = jsonencode({
        source      = ["aws.health"]
        detail-type = ["AWS Health Event"]
        detail = {
          service           = ["EC2"]
          eventTypeCategory = ["scheduledChange"]
          # us-west-2 and us-east-1 also get backup copies of other regions' events.
          eventRegion = [local.region, { exists = false }]
        }
      })
    }
    rebalance = {
      description = "Spot instances that are likely to be interrupted."
      enabled     = var.on_rebalance != "ignore"
      schedule    = null
      pattern     = jsonencode({ source = ["aws.ec2"], detail-type = ["EC2 Instance Rebalance Recommendation"] })
    }
    tick = {
      description = "Drives long waits, and finds instances whose event was lost."
      enabled     = true
      schedule    = "rate(1 minute)"
      pattern     = null
    }
  }
}

resource "aws_sqs_queue" "main" {
  name                        = "${local.name}.fifo"
  fifo_queue                  = true
  content_based_deduplication = true
  max_message_size            = 1048576 # This is AWS's default. The provider's default is smaller.
  sqs_managed_sse_enabled     = local.sqs_encrypts
  kms_master_key_id           = local.key
  # A crashed invocation blocks the whole queue for the visibility timeout, so that timeout is only
  # just above the function's own.
  visibility_timeout_seconds = 35
  redrive_policy             = jsonencode({ deadLetterTargetArn = aws_sqs_queue.queue_dead_letters.arn, maxReceiveCount = 20 })
  tags                       = var.tags
}

resource "aws_sqs_queue" "queue_dead_letters" {
  name                      = "${local.name}-queue-dead-letters.fifo"
  max_message_size          = 1048576
  fifo_queue                = true
  sqs_managed_sse_enabled   = local.sqs_encrypts
  kms_master_key_id         = local.key
  message_retention_seconds = 1209600
  tags                      = var.tags
}

resource "aws_sqs_queue" "rule_dead_letters" {
  name                      = "${local.name}-rule-dead-letters"
  max_message_size          = 1048576
  sqs_managed_sse_enabled   = local.sqs_encrypts
  kms_master_key_id         = local.key
  message_retention_seconds = 1209600
  tags                      = var.tags
}

resource "aws_sqs_queue_policy" "rules" {
  for_each = {
    main         = { url = aws_sqs_queue.main.url, arn = aws_sqs_queue.main.arn }
    dead_letters = { url = aws_sqs_queue.rule_dead_letters.url, arn = aws_sqs_queue.rule_dead_letters.arn }
  }
  queue_url = each.value.url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = each.value.arn
      Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.all : rule.arn] } }
    }]
  })
}

resource "aws_cloudwatch_event_rule" "all" {
  for_each            = local.rules
  name                = "${local.name}-${each.key}"
  description         = each.value.description
  state               = each.value.enabled ? "ENABLED" : "DISABLED"
  event_pattern       = each.value.pattern
  schedule_expression = each.value.schedule
  tags                = var.tags
}

resource "aws_cloudwatch_event_target" "queue" {
  for_each  = local.rules
  rule      = aws_cloudwatch_event_rule.all[each.key].name
  target_id = "queue"
  arn       = aws_sqs_queue.main.arn

  sqs_target {
    message_group_id = var.cluster_name
  }
  dead_letter_config {
    arn = aws_sqs_queue.rule_dead_letters.arn
  }
  depends_on = [aws_sqs_queue_policy.rules]
}
