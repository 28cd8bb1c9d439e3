# Puts lastcall's termination hook on existing Auto Scaling groups. Use this folder as a module, or
# copy its blocks. It needs the AWS provider 6 or later, and the lastcall command to remove a hook.
#
# DANGER: never add an initial_lifecycle_hook block to a group that exists. Terraform then replaces
# the group, and its nodes die undrained. Use this separate resource for such a group.
#
# The block is only for a group that is yet to be created. There it has one advantage: Terraform
# destroys a separate hook before its group, so destroying that group drains nothing. With a
# separate hook, scale the group to zero first.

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
  # AWS allows a hold of 100 timeouts, up to 48 hours. 1800 reaches that limit.
  heartbeat_timeout = 1800
  # Should lastcall be gone, the instance still terminates.
  default_result = "CONTINUE"

  # Deleting a hook releases the nodes that it holds, so the command below refuses while one waits.
  # It signs in by itself, and checks that it is in this account. Terraform does not run it once
  # this block is deleted, so empty `groups` and apply first.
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
