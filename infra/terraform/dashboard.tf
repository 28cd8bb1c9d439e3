locals {
  alarm_arns = concat(
    [for alarm in merge(aws_cloudwatch_metric_alarm.counts, aws_cloudwatch_metric_alarm.sums) : alarm.arn],
    aws_cloudwatch_metric_alarm.no_tick[*].arn,
  )
  by_outcome = "{lastcall,cluster,outcome} cluster=\"${var.cluster_name}\""

  alarm_widgets = var.create_alarms ? [
    { type = "alarm", width = 24, height = 3, properties = { title = "Alarms", alarms = local.alarm_arns } },
  ] : []

  widgets = [
    {
      type = "metric", width = 8, height = 6
      properties = {
        title   = "Drains by outcome", region = local.region, view = "timeSeries", stacked = true
        metrics = [[{ expression = "SEARCH('${local.by_outcome} MetricName=\"Drains\"', 'Sum', 300)" }]]
      }
    },
    {
      type = "metric", width = 8, height = 6
      properties = {
        title   = "Longest hold, in seconds", region = local.region, view = "timeSeries"
        metrics = [[{ expression = "SEARCH('${local.by_outcome} MetricName=\"TimeHeld\"', 'Maximum', 300)" }]]
      }
    },
    {
      type = "metric", width = 8, height = 6
      properties = {
        title   = "Health", region = local.region, view = "timeSeries", stat = "Sum", period = 60
        metrics = [for name in ["Ticks", "Errors", "DrainsBlocked", "DrainsNearDeadline"] : ["lastcall", name, "cluster", var.cluster_name]]
      }
    },
    {
      type = "metric", width = 24, height = 6
      properties = {
        title = "Open drains", region = local.region, view = "timeSeries", stat = "Maximum", period = 60
        metrics = [
          ["lastcall", "OpenDrains", "cluster", var.cluster_name],
          ["lastcall", "OldestDrainSeconds", "cluster", var.cluster_name, { yAxis = "right" }],
        ]
      }
    },
    {
      type = "log", width = 24, height = 9
      properties = {
        title = "Finished drains", region = local.region, view = "table"
        query = "SOURCE '${aws_cloudwatch_log_group.function.name}' | filter message = 'Drain finished' | fields @timestamp, node, instance, outcome, held_seconds, reason | sort @timestamp desc | limit 50"
      }
    },
  ]
}

resource "aws_cloudwatch_dashboard" "main" {
  count          = var.create_dashboard ? 1 : 0
  dashboard_name = "${local.name}-${local.region}"
  dashboard_body = jsonencode({ widgets = concat(local.alarm_widgets, local.widgets) })
}
