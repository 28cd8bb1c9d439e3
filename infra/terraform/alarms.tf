# The alarms. docs/runbook.md says what to do about each. No alarm has a dimension for the node,
# so fifty stuck nodes page you once.

locals {
  topics = compact([var.alarm_topic_arn])
  flag   = "--cluster ${var.cluster_name}"

  # Each of these alarms fires when its metric is at least 1 in all of its periods.
  counts = {
    BlockedAlarm = {
      metric = "DrainsBlocked", period = 300, periods = 1
      text   = "A budget, a refusal or an error has blocked a node of ${var.cluster_name} for 15 minutes. See which: lastcall status ${local.flag}"
    }
    NearDeadlineAlarm = {
      metric = "DrainsNearDeadline", period = 300, periods = 1
      text   = "A node of ${var.cluster_name} is near the deadline at which its pods are stopped. See why: lastcall status ${local.flag}"
    }
    UncleanOutcomeAlarm = {
      metric = "DrainsWithDisruptions", period = 900, periods = 1
      text   = "A node's drain in ${var.cluster_name} may have cost requests or work. See its disruptions: lastcall history ${local.flag}"
    }
    MissingHookAlarm = {
      metric = "GroupsWithoutHook", period = 300, periods = 3
      text   = "A group of ${var.cluster_name} has no hook, so its nodes would die undrained. See which: lastcall hooks list ${local.flag}"
    }
  }

  gate_counts = local.gates > 0 ? {
    # After `terraform apply`, the operator needs time to apply the webhook. The first and last of
    # five periods may be partial, which leaves at least 15 minutes.
    GateNotReachedAlarm = {
      metric = "GateNotReached", period = 300, periods = 5
      text   = "The API server of ${var.cluster_name} does not reach lastcall's gate, so evictions do not wait. Find the cause: lastcall doctor ${local.flag}"
    }
  } : {}

  sums = {
    FailingPassesAlarm = {
      stat = "Sum", period = 60, periods = 5, datapoints = 3
      text = "lastcall keeps failing in ${var.cluster_name}, so nodes are held and not drained. Find the cause: lastcall doctor ${local.flag}"
      metrics = {
        handled = { namespace = "lastcall", name = "Errors", dimensions = tomap({ cluster = var.cluster_name }) }
        crashed = { namespace = "AWS/Lambda", name = "Errors", dimensions = tomap({ FunctionName = aws_lambda_function.main.function_name }) }
      }
    }
    DeadLettersAlarm = {
      stat = "Maximum", period = 300, periods = 1, datapoints = null
      text = "Events for ${var.cluster_name} could not be delivered to lastcall, or kept crashing it. Read them in its two dead-letter queues."
      metrics = {
        queue = { namespace = "AWS/SQS", name = "ApproximateNumberOfMessagesVisible", dimensions = tomap({ QueueName = aws_sqs_queue.queue_dead_letters.name }) }
        rules = { namespace = "AWS/SQS", name = "ApproximateNumberOfMessagesVisible", dimensions = tomap({ QueueName = aws_sqs_queue.rule_dead_letters.name }) }
      }
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "counts" {
  for_each          = { for name, alarm in merge(local.counts, local.gate_counts) : name => alarm if var.create_alarms }
  alarm_name        = "${local.name}-${each.key}"
  alarm_description = each.value.text
  alarm_actions     = local.topics
  ok_actions        = local.topics
  tags              = var.tags

  namespace           = "lastcall"
  metric_name         = each.value.metric
  dimensions          = { cluster = var.cluster_name }
  statistic           = "Sum"
  period              = each.value.period
  evaluation_periods  = each.value.periods
  threshold           = 1
  comparison_operator = "GreaterThanOrEqualToThreshold"
  treat_missing_data  = "notBreaching"
}

resource "aws_cloudwatch_metric_alarm" "sums" {
  for_each          = { for name, alarm in local.sums : name => alarm if var.create_alarms }
  alarm_name        = "${local.name}-${each.key}"
  alarm_description = each.value.text
  alarm_actions     = local.topics
  ok_actions        = local.topics
  tags              = var.tags

  evaluation_periods  = each.value.periods
  datapoints_to_alarm = each.value.datapoints
  threshold           = 1
  comparison_operator = "GreaterThanOrEqualToThreshold"
  treat_missing_data  = "notBreaching"

  metric_query {
    id          = "total"
    expression  = "SUM(METRICS())"
    return_data = true
  }
  dynamic "metric_query" {
    for_each = each.value.metrics
    content {
      id          = metric_query.key
      return_data = false
      metric {
        namespace   = metric_query.value.namespace
        metric_name = metric_query.value.name
        dimensions  = metric_query.value.dimensions
        period      = each.value.period
        stat        = each.value.stat
      }
    }
  }
}
