# The alarm that fires when the function stops handling its scheduled event, the tick.
#
# CloudWatch evaluates a new alarm at once, before the first tick, and the AWS provider cannot give
# an alarm a warm-up. So this alarm treats each period before the install as if it had a tick.

resource "terraform_data" "installed_at" {
  input      = timestamp()
  depends_on = [aws_lambda_event_source_mapping.queue, aws_cloudwatch_event_target.queue]

  lifecycle {
    ignore_changes = [input]
  }
}

locals {
  # Terraform has no function for Unix time, so the install time is converted by hand. Years begin
  # in March here, so that a leap day is the last day of its year.
  installed = zipmap(
    ["year", "month", "day", "hour", "minute"],
    [for part in split(" ", formatdate("YYYY M D h m", terraform_data.installed_at.output)) : tonumber(part)],
  )
  whole_years     = local.installed.year - (local.installed.month < 3 ? 1 : 0)
  leap_days       = floor(local.whole_years / 4) - floor(local.whole_years / 100) + floor(local.whole_years / 400)
  day_of_year     = floor((153 * ((local.installed.month + 9) % 12) + 2) / 5) + local.installed.day
  installed_day   = 365 * local.whole_years + local.leap_days + local.day_of_year - 719469
  installed_epoch = ((local.installed_day * 24 + local.installed.hour) * 60 + local.installed.minute) * 60
}

resource "aws_cloudwatch_metric_alarm" "no_tick" {
  count             = var.create_alarms ? 1 : 0
  alarm_name        = "${local.name}-NoTickAlarm"
  alarm_description = "lastcall has stopped running in ${var.cluster_name}, so waiting nodes get no heartbeat. Find the cause: lastcall doctor ${local.flag}"
  alarm_actions     = local.topics
  ok_actions        = local.topics
  tags              = var.tags

  evaluation_periods  = 2
  threshold           = 1
  comparison_operator = "LessThanThreshold"
  treat_missing_data  = "breaching"

  metric_query {
    id          = "counted"
    expression  = "IF(EPOCH(ticks) < ${local.installed_epoch + 300}, 1, FILL(ticks, 0))"
    return_data = true
  }
  metric_query {
    id          = "ticks"
    return_data = false
    metric {
      namespace   = "lastcall"
      metric_name = "Ticks"
      dimensions  = { cluster = var.cluster_name }
      period      = 300
      stat        = "Sum"
    }
  }
}

# Without this block, an upgrade could create the alarm at its new address, and then delete it,
# because the old address has an alarm of the same name.
moved {
  from = aws_cloudwatch_metric_alarm.counts["NoTickAlarm"]
  to   = aws_cloudwatch_metric_alarm.no_tick[0]
}
