variable "groups" {
  description = <<-TEXT
    The Auto Scaling groups that get the hook, under keys that are known before the apply. Leave it
    empty until `lastcall doctor --skip hooks` passes.
  TEXT
  type        = map(string)
  default     = {}
}

variable "launch_hook" {
  description = "true also holds each new instance of those groups until it is a working node."
  type        = bool
  default     = false
}

# When a hook is deleted, AWS releases the nodes that it holds and terminates the launches. So each
# is removed by `lastcall hooks remove`, which refuses the first and completes the second. That
# command signs in by itself, and a provisioner sees only its own resource, so the hook names its
# account. Terraform runs no provisioner of a block that was deleted: see the uninstall steps.

resource "aws_autoscaling_lifecycle_hook" "termination" {
  for_each               = var.groups
  autoscaling_group_name = each.value

  name                 = var.hook_name
  lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout    = 1800
  default_result       = "CONTINUE"

  notification_metadata = data.aws_caller_identity.this.account_id
  # So that a hook comes after what answers it, and goes before it.
  depends_on = [aws_lambda_event_source_mapping.queue, aws_cloudwatch_event_target.queue]

  provisioner "local-exec" {
    when = destroy
    interpreter = [
      "lastcall", "hooks", "remove", "--yes", "--name=${self.name}", "--region=${self.region}",
      try("--account=${self.notification_metadata}", "--account="), "--",
    ]
    command = self.autoscaling_group_name
  }
}

resource "aws_autoscaling_lifecycle_hook" "launch" {
  for_each               = var.launch_hook ? var.groups : {}
  autoscaling_group_name = each.value

  name                 = "${substr(var.hook_name, 0, 248)}-launch"
  lifecycle_transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
  heartbeat_timeout    = 180
  default_result       = "CONTINUE"

  notification_metadata = data.aws_caller_identity.this.account_id
  depends_on            = [aws_autoscaling_lifecycle_hook.termination]

  provisioner "local-exec" {
    when = destroy
    interpreter = [
      "lastcall", "hooks", "remove", "--yes", "--name=${self.name}", "--region=${self.region}",
      try("--account=${self.notification_metadata}", "--account="), "--",
    ]
    command = self.autoscaling_group_name
  }
}
