variable "groups" {
  description = <<-TEXT
    The Auto Scaling groups that get the hook, under keys that are known before the apply. Leave it
    empty until `lastcall setup` passes.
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

  # A hook that nothing answers delays each scale-in, so the hook is created after the function's
  # triggers, and destroyed before them.
  depends_on = [aws_lambda_event_source_mapping.queue, aws_cloudwatch_event_target.queue]
}

resource "aws_autoscaling_lifecycle_hook" "launch" {
  for_each               = var.launch_hook ? var.groups : {}
  autoscaling_group_name = each.value

  name                 = "${substr(var.hook_name, 0, 248)}-launch"
  lifecycle_transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
  heartbeat_timeout    = 180
  default_result       = "CONTINUE"

  depends_on = [aws_autoscaling_lifecycle_hook.termination]
}

# When a hook is deleted, AWS terminates every instance that waits on it. So Terraform first calls
# the function, which fails while a node is draining, and puts waiting launches into service.
resource "aws_lambda_invocation" "hook_removal" {
  for_each = merge(
    { for key, hook in aws_autoscaling_lifecycle_hook.termination : "termination ${key}" => hook },
    { for key, hook in aws_autoscaling_lifecycle_hook.launch : "launch ${key}" => hook },
  )
  function_name   = aws_lambda_function.main.function_name
  lifecycle_scope = "CRUD"
  triggers        = { group = each.value.autoscaling_group_name, hook = each.value.name }
  input = jsonencode({
    source      = "lastcall"
    detail-type = "lastcall Hook Removal"
    detail = {
      group      = each.value.autoscaling_group_name
      hook       = each.value.name
      transition = each.value.lifecycle_transition
    }
  })
}
