# DANGER: this module empties the whole cluster whenever Terraform destroys it, and asks nobody.
# `terraform destroy -target` on anything that it depends on, even one node group, does that.
# Use ../teardown-armed instead. docs/teardown.md says how to change over.
#
# Runs `lastcall teardown` at the start of `terraform destroy`.

terraform {
  required_version = ">= 1.4"
}

variable "cluster" {
  type = string
}

variable "region" {
  type = string
}

resource "terraform_data" "teardown" {
  # Never use triggers_replace here: replacing this resource would empty the cluster.
  input = { cluster = var.cluster, region = var.region }

  provisioner "local-exec" {
    when        = destroy
    command     = "lastcall teardown \"$CLUSTER\" --region \"$REGION\" --execute --yes"
    environment = { CLUSTER = self.input.cluster, REGION = self.input.region }
  }
}
