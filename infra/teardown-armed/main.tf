# Runs `lastcall teardown` at the start of `terraform destroy`, but only if that run is armed:
#
#   LASTCALL_TEARDOWN=prod terraform destroy
#
# Terraform also destroys this module when you destroy just one thing that it depends on, such as
# a node group. Without that variable, the module then changes nothing and stops the run.
# See docs/teardown.md.

terraform {
  required_version = ">= 1.4"
}

variable "cluster" {
  type = string
}

variable "region" {
  type = string
}

variable "flags" {
  description = "More flags for `lastcall teardown`, without spaces: [\"--timeout=1h\"]."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for flag in var.flags : can(regex("^--\\S+$", flag))])
    error_message = "Write each flag as --name or --name=value, without spaces."
  }
}

resource "terraform_data" "teardown" {
  input = { cluster = var.cluster, region = var.region, flags = join(" ", var.flags) }

  provisioner "local-exec" {
    when        = destroy
    quiet       = true
    interpreter = ["sh", "-f", "-c"]
    environment = {
      CLUSTER = self.input.cluster
      REGION  = self.input.region
      FLAGS   = lookup(self.input, "flags", "")
    }
    command = <<-SCRIPT
      if [ "$LASTCALL_SKIP_TEARDOWN" = 1 ]; then
        echo "Cluster $CLUSTER is not emptied. If it stays, apply again to bring this module back."
        exit 0
      fi
      case ",$LASTCALL_TEARDOWN," in
        *",$CLUSTER,"*) exec lastcall teardown "$CLUSTER" --region "$REGION" --execute --yes $FLAGS ;;
      esac
      echo "Stopped, as this run would empty the whole of cluster $CLUSTER. It is untouched."
      echo "To delete the cluster, run again with LASTCALL_TEARDOWN=$CLUSTER"
      echo "To destroy only a part, such as a node group, run again with LASTCALL_SKIP_TEARDOWN=1"
      exit 1
    SCRIPT
  }
}
