variable "groups" {
  description = <<-TEXT
    The Auto Scaling groups that get the hook, under keys that are known before the apply. Leave it
    empty until `lastcall doctor --skip hooks` passes. Taking a group out releases its held nodes.
  TEXT
  type        = map(string)
  default     = {}
}

variable "launch_hook" {
  description = "true also holds each new instance of those groups until it is a working node."
  type        = bool
  default     = false
}

resource "aws_autoscaling_lifecycle_hook" "termination" {
  for_each               = var.groups
  autoscaling_group_name = each.value

  name                 = var.hook_name
  lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout    = 1800
  default_result       = "CONTINUE"
  # So that a hook comes after what answers it, and goes before it.
  depends_on = [aws_lambda_event_source_mapping.queue, aws_cloudwatch_event_target.queue]
}

resource "aws_autoscaling_lifecycle_hook" "launch" {
  for_each               = var.launch_hook ? var.groups : {}
  autoscaling_group_name = each.value

  name                 = "${substr(var.hook_name, 0, 248)}-launch"
  lifecycle_transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
  heartbeat_timeout    = 180
  default_result       = "CONTINUE"
  depends_on           = [aws_autoscaling_lifecycle_hook.termination]
}
