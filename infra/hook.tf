# Puts lastcall's termination hook on existing Auto Scaling groups. Use this folder as a module, or
# copy its blocks. It needs the AWS provider 6 or later, and the lastcall command to remove a hook.
#
# DANGER: never add an initial_lifecycle_hook block to a group that exists. Terraform then replaces
# the group, and its nodes die undrained. Use this separate resource for such a group.
#
# For a group that is yet to be created, initial_lifecycle_hook is safe, and has one advantage.
# Terraform destroys a separate hook before its group, so the group's nodes then die undrained.
# If you use this separate resource, scale the group to zero before you destroy it.

variable "groups" {
  description = <<-TEXT
    Group names, under keys that are known before the apply. For a managed node group:
    { web = aws_eks_node_group.web.resources[0].autoscaling_groups[0].name }
  TEXT
  type        = map(string)
}

variable "hook_name" {
  description = "The stack's parameter HookName."
  type        = string
  default     = "lastcall"
}

data "aws_caller_identity" "this" {}

resource "aws_autoscaling_lifecycle_hook" "lastcall" {
  for_each               = var.groups
  autoscaling_group_name = each.value

  name                 = var.hook_name
  lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
  # AWS lets an instance wait for 100 timeouts, up to 48 hours. 1800 s reaches that limit.
  heartbeat_timeout = 1800
  # If lastcall is gone, the instance still terminates after the timeout.
  default_result = "CONTINUE"

  # Deleting a hook terminates the instances that wait on it, so the command below refuses while a
  # node is draining. The command finds its own credentials, and checks that they are for this
  # account. Terraform does not run it if you delete this block, so empty `groups` and apply first.
  notification_metadata = data.aws_caller_identity.this.account_id

  provisioner "local-exec" {
    when = destroy
    interpreter = [
      "lastcall", "hooks", "remove", "--yes", "--name=${self.name}", "--region=${self.region}",
      try("--account=${self.notification_metadata}", "--account="), "--",
    ]
    command = self.autoscaling_group_name
  }
}
