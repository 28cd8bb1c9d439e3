# The parameters of template.yaml, in snake case.

# BEGIN variables: `python -m tools.settings` writes these from settings.py.
variable "cluster_name" {
  description = "The EKS cluster that this installation serves."
  type        = string
  nullable    = false
  validation {
    condition     = can(regex("^([0-9A-Za-z][A-Za-z0-9_-]{0,99})$", var.cluster_name))
    error_message = "cluster_name must be an EKS cluster's name, such as prod."
  }
}

variable "gate" {
  description = "private adds the gate, which makes the evictions of managed groups, autoscalers and kubectl drain wait. true adds the gate as a public endpoint."
  type        = string
  default     = "false"
  nullable    = false
  validation {
    condition     = contains(["false", "private", "true"], var.gate)
    error_message = "gate must be one of false, private, true."
  }
}

variable "alarm_topic_arn" {
  description = "An SNS topic that the alarms notify. Without one, they only change state."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.alarm_topic_arn == "" || can(regex("^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)$", var.alarm_topic_arn))
    error_message = "alarm_topic_arn must be empty or the ARN of an SNS topic."
  }
}

variable "mode" {
  description = "observe only records what a drain would do. A group's tag lastcall/mode overrides it."
  type        = string
  default     = "enforce"
  nullable    = false
  validation {
    condition     = contains(["enforce", "observe"], var.mode)
    error_message = "mode must be one of enforce, observe."
  }
}

variable "max_hold" {
  description = "The time until a drain's deadline. A group's tag lastcall/max-hold overrides it."
  type        = string
  default     = "6h"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.max_hold)) && can(regex("[1-9]", var.max_hold))
    error_message = "max_hold must be a duration above zero, such as 6h."
  }
}

variable "hook_name" {
  description = "The termination hook's name. The launch hook adds -launch. No other hook is touched."
  type        = string
  default     = "lastcall"
  nullable    = false
  validation {
    condition     = can(regex("^([A-Za-z0-9_/-]{1,255})$", var.hook_name))
    error_message = "hook_name must be letters, digits, _, / and -, such as lastcall."
  }
}

variable "namespace_max_hold" {
  description = "Shorter holds for the pods of some namespaces. * stands for all that are not named."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.namespace_max_hold == "" || can(regex("^((\\*|[a-z0-9-]{1,63})=([0-9]+(\\.[0-9]+)?(h|m|s|ms))+(, ?(\\*|[a-z0-9-]{1,63})=([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)*)$", var.namespace_max_hold))
    error_message = "namespace_max_hold must be empty or a list of namespace=duration, such as *=30m,shinyproxy=6h."
  }
}

variable "max_overtime" {
  description = "How long past the deadline pods may take to stop gracefully. 0s allows no time."
  type        = string
  default     = "1h"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.max_overtime))
    error_message = "max_overtime must be a duration, such as 1h."
  }
}

variable "at_deadline" {
  description = "stop deletes what is left in time for its grace period. abandon stops no pod."
  type        = string
  default     = "stop"
  nullable    = false
  validation {
    condition     = contains(["stop", "abandon"], var.at_deadline)
    error_message = "at_deadline must be one of stop, abandon."
  }
}

variable "follow_autoscaler" {
  description = "true has each tick list the Nodes, for cluster-autoscaler's taint and for stray marks."
  type        = bool
  default     = true
  nullable    = false
}

variable "follow_maintenance" {
  description = "true drains a node ahead of maintenance that AWS has scheduled."
  type        = bool
  default     = true
  nullable    = false
}

variable "on_rebalance" {
  description = "What to do on a Spot rebalance recommendation: ignore, cordon or drain."
  type        = string
  default     = "ignore"
  nullable    = false
  validation {
    condition     = contains(["ignore", "cordon", "drain"], var.on_rebalance)
    error_message = "on_rebalance must be one of ignore, cordon, drain."
  }
}

variable "rebalance_wait" {
  description = "When to reopen a node, if nothing has followed its rebalance recommendation."
  type        = string
  default     = "30m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.rebalance_wait))
    error_message = "rebalance_wait must be a duration, such as 30m."
  }
}

variable "steer_refresh" {
  description = "true keeps pods off the nodes that an instance refresh will replace."
  type        = bool
  default     = true
  nullable    = false
}

variable "launch_wait" {
  description = "With the launch hook, how long a new instance may take to become a working node."
  type        = string
  default     = "10m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.launch_wait))
    error_message = "launch_wait must be a duration, such as 10m."
  }
}

variable "nlb_min_drain" {
  description = "How long an NLB may go on opening flows to a deregistered target. 0s turns it off."
  type        = string
  default     = "120s"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.nlb_min_drain))
    error_message = "nlb_min_drain must be a duration, such as 120s."
  }
}

variable "watch_only" {
  description = "true leaves deregistering to the cluster's controller, and drops the permission."
  type        = bool
  default     = false
  nullable    = false
}

variable "balancer_tag" {
  description = "lastcall may deregister only from the target groups and Classic load balancers that have this tag."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.balancer_tag == "" || can(regex("^([A-Za-z0-9_.:/+@-]([A-Za-z0-9 _.:/+@-]{0,126}[A-Za-z0-9_.:/+@-])?=[A-Za-z0-9_.:/+@-]([A-Za-z0-9 _.:/+@-]{0,254}[A-Za-z0-9_.:/+@-])?)$", var.balancer_tag))
    error_message = "balancer_tag must be empty or a tag's key=value, with no space around either, such as team=shop."
  }
}

variable "controller_wait" {
  description = "How long to wait for a controller to deregister a node, where lastcall does not."
  type        = string
  default     = "5m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.controller_wait))
    error_message = "controller_wait must be a duration, such as 5m."
  }
}

variable "replacement_wait" {
  description = "How long to wait for a pod's successor or a last target's replacement, with no sign of one, once the node must go."
  type        = string
  default     = "5m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.replacement_wait))
    error_message = "replacement_wait must be a duration, such as 5m."
  }
}

variable "balancer_rate" {
  description = "Load balancer reads a second, and as many writes. An account gets about 10 reads, which clusters share."
  type        = number
  default     = 3
  nullable    = false
  validation {
    condition     = var.balancer_rate >= 0.1
    error_message = "balancer_rate must be 0.1 or more."
  }
}

variable "balancer_burst" {
  description = "Load balancer reads that may be made at once after a pause. An account gets 40."
  type        = number
  default     = 30
  nullable    = false
  validation {
    condition     = can(regex("^([5-9]|[1-9][0-9]+)$", var.balancer_burst))
    error_message = "balancer_burst must be a whole number of 5 or more."
  }
}

variable "order" {
  description = "strict evicts nothing until the node has left its load balancers."
  type        = string
  default     = "overlap"
  nullable    = false
  validation {
    condition     = contains(["overlap", "strict"], var.order)
    error_message = "order must be one of overlap, strict."
  }
}

variable "max_parallel" {
  description = "How many nodes of one group may evict at once, oldest first. By default, all."
  type        = number
  default     = null
  validation {
    condition     = var.max_parallel == null || can(regex("^([1-9]|[1-9][0-9]+)$", var.max_parallel))
    error_message = "max_parallel must be null or a whole number of 1 or more."
  }
}

variable "bare_pods" {
  description = "What to do with an ownerless pod that is no known kind of session: wait or evict."
  type        = string
  default     = "wait"
  nullable    = false
  validation {
    condition     = contains(["wait", "evict"], var.bare_pods)
    error_message = "bare_pods must be one of wait, evict."
  }
}

variable "daemonsets" {
  description = "evict stops DaemonSet pods last. keep leaves them running to the end."
  type        = string
  default     = "evict"
  nullable    = false
  validation {
    condition     = contains(["evict", "keep"], var.daemonsets)
    error_message = "daemonsets must be one of evict, keep."
  }
}

variable "replace_pods" {
  description = "false starts no pod's successor first, and so changes no label."
  type        = bool
  default     = true
  nullable    = false
}

variable "endpoint_lag" {
  description = "How long kube-proxy may go on sending to a pod that has left its Service."
  type        = string
  default     = "3s"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.endpoint_lag))
    error_message = "endpoint_lag must be a duration, such as 3s."
  }
}

variable "job_wait" {
  description = "How long to wait for a Job's pods that would be tried again, once the node must go. 0s evicts them at once."
  type        = string
  default     = "15m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.job_wait))
    error_message = "job_wait must be a duration, such as 15m."
  }
}

variable "budget_wait" {
  description = "How long to accept a refused eviction before deleting the pod. Empty is to the deadline."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.budget_wait == "" || can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.budget_wait))
    error_message = "budget_wait must be empty or a duration, such as 1h."
  }
}

variable "unready_wait" {
  description = "How long a pod may be unready before its budget stops protecting it."
  type        = string
  default     = "5m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.unready_wait))
    error_message = "unready_wait must be a duration, such as 5m."
  }
}

variable "volume_wait" {
  description = "How long to wait for the volumes of evicted pods to detach."
  type        = string
  default     = "2m"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.volume_wait))
    error_message = "volume_wait must be a duration, such as 2m."
  }
}

variable "flush_pause" {
  description = "A pause after the last pod, for log shippers that keep running."
  type        = string
  default     = "0s"
  nullable    = false
  validation {
    condition     = can(regex("^(([0-9]+(\\.[0-9]+)?(h|m|s|ms))+)$", var.flush_pause))
    error_message = "flush_pause must be a duration, such as 15s."
  }
}

variable "session_selector" {
  description = "A label selector for more pods that must be waited for and not evicted."
  type        = string
  default     = ""
  nullable    = false
}

variable "shinyproxy_server_selector" {
  description = "A label selector for ShinyProxy servers that the operator did not make."
  type        = string
  default     = "app=shinyproxy"
  nullable    = false
}

variable "shinyproxy_sessions_survive" {
  description = "true says that sessions outlive their server (Redis store, or app recovery)."
  type        = bool
  default     = false
  nullable    = false
}

variable "stop_orphans" {
  description = "true lets a drain stop ShinyProxy pods that are well past their maximum lifetime."
  type        = bool
  default     = false
  nullable    = false
}

variable "outcome_topic_arn" {
  description = "An SNS topic in this region for finished drains, in a form that Slack shows."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.outcome_topic_arn == "" || can(regex("^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)$", var.outcome_topic_arn))
    error_message = "outcome_topic_arn must be empty or the ARN of an SNS topic, such as arn:aws:sns:eu-west-1:111122223333:drains."
  }
}

variable "create_alarms" {
  description = "false leaves the alarms out, for those who alert on the metrics themselves."
  type        = bool
  default     = true
  nullable    = false
}

variable "create_dashboard" {
  description = "true adds a CloudWatch dashboard."
  type        = bool
  default     = false
  nullable    = false
}

variable "create_access_entry" {
  description = "Set to false if the cluster uses only aws-auth, then add the output aws_auth_entry, and with the gate gate_aws_auth_entry."
  type        = bool
  default     = true
  nullable    = false
}

variable "permissions_boundary_arn" {
  description = "A managed policy that bounds the roles of the function and the gate. It must allow what they do."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.permissions_boundary_arn == "" || can(regex("^(arn:[a-z-]+:iam::(aws|[0-9]{12}):policy/.+)$", var.permissions_boundary_arn))
    error_message = "permissions_boundary_arn must be empty or the ARN of a managed policy."
  }
}

variable "kms_key_arn" {
  description = "A key of your own for the queues, the journal, the logs, the functions' variables and the gate's secret."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.kms_key_arn == "" || can(regex("^(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)$", var.kms_key_arn))
    error_message = "kms_key_arn must be empty or the ARN of a KMS key."
  }
}

variable "subnet_ids" {
  description = "For a private endpoint, subnets in the cluster's VPC that can reach AWS's APIs."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "security_group_ids" {
  description = "With subnet_ids, security groups that the control plane admits on port 443. Terraform takes four at most."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "architecture" {
  description = "The function's processor: arm64 or x86_64. One build serves both."
  type        = string
  default     = "arm64"
  nullable    = false
  validation {
    condition     = contains(["arm64", "x86_64"], var.architecture)
    error_message = "architecture must be one of arm64, x86_64."
  }
}

variable "memory_size" {
  description = "In MB. Lambda gives processor time in proportion. This is a whole core, for fleets."
  type        = number
  default     = 1769
  nullable    = false
  validation {
    condition     = var.memory_size >= 256 && var.memory_size <= 10240
    error_message = "memory_size must be from 256 to 10240."
  }
}

variable "log_retention_days" {
  description = "How long the function's logs are kept."
  type        = number
  default     = 30
  nullable    = false
  validation {
    condition     = contains([1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653], var.log_retention_days)
    error_message = "log_retention_days must be one of 1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653."
  }
}

variable "gate_vpc_id" {
  description = "For the private gate, the cluster's VPC."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.gate_vpc_id == "" || can(regex("^(vpc-[0-9a-f]+)$", var.gate_vpc_id))
    error_message = "gate_vpc_id must be empty or a VPC's id."
  }
}

variable "gate_subnet_ids" {
  description = "Subnets of that VPC for the gate's interface endpoint, each in another zone."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "gate_source_group_id" {
  description = "A security group of the control plane. The endpoint admits only its members."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.gate_source_group_id == "" || can(regex("^(sg-[0-9a-f]+)$", var.gate_source_group_id))
    error_message = "gate_source_group_id must be empty or a security group's id."
  }
}

variable "gate_endpoint_id" {
  description = "An interface endpoint for execute-api that you have already, in place of gate_vpc_id, gate_subnet_ids and gate_source_group_id."
  type        = string
  default     = ""
  nullable    = false
  validation {
    condition     = var.gate_endpoint_id == "" || can(regex("^(vpce-[0-9a-f]+)$", var.gate_endpoint_id))
    error_message = "gate_endpoint_id must be empty or a VPC endpoint's id."
  }
}

variable "gate_token" {
  description = "The secret in the gate's URL. By default, one is generated."
  type        = string
  default     = ""
  nullable    = false
  sensitive   = true
  validation {
    condition     = var.gate_token == "" || can(regex("^([A-Za-z0-9_-]{32,128})$", var.gate_token))
    error_message = "gate_token must be empty or 32 to 128 letters, digits, _ and -."
  }
}

variable "gate_previous_token" {
  description = "A second secret that the gate accepts, while you rotate."
  type        = string
  default     = ""
  nullable    = false
  sensitive   = true
  validation {
    condition     = var.gate_previous_token == "" || can(regex("^([A-Za-z0-9_-]{32,128})$", var.gate_previous_token))
    error_message = "gate_previous_token must be empty or 32 to 128 letters, digits, _ and -."
  }
}

locals {
  settings = {
    LASTCALL_CLUSTER_NAME                = var.cluster_name
    LASTCALL_GATE                        = var.gate
    LASTCALL_MODE                        = var.mode
    LASTCALL_MAX_HOLD                    = var.max_hold
    LASTCALL_HOOK_NAME                   = var.hook_name
    LASTCALL_NAMESPACE_MAX_HOLD          = var.namespace_max_hold
    LASTCALL_MAX_OVERTIME                = var.max_overtime
    LASTCALL_AT_DEADLINE                 = var.at_deadline
    LASTCALL_FOLLOW_AUTOSCALER           = var.follow_autoscaler
    LASTCALL_FOLLOW_MAINTENANCE          = var.follow_maintenance
    LASTCALL_ON_REBALANCE                = var.on_rebalance
    LASTCALL_REBALANCE_WAIT              = var.rebalance_wait
    LASTCALL_STEER_REFRESH               = var.steer_refresh
    LASTCALL_LAUNCH_WAIT                 = var.launch_wait
    LASTCALL_NLB_MIN_DRAIN               = var.nlb_min_drain
    LASTCALL_WATCH_ONLY                  = var.watch_only
    LASTCALL_BALANCER_TAG                = var.balancer_tag
    LASTCALL_CONTROLLER_WAIT             = var.controller_wait
    LASTCALL_REPLACEMENT_WAIT            = var.replacement_wait
    LASTCALL_BALANCER_RATE               = var.balancer_rate
    LASTCALL_BALANCER_BURST              = var.balancer_burst
    LASTCALL_ORDER                       = var.order
    LASTCALL_MAX_PARALLEL                = var.max_parallel == null ? "" : tostring(var.max_parallel)
    LASTCALL_BARE_PODS                   = var.bare_pods
    LASTCALL_DAEMONSETS                  = var.daemonsets
    LASTCALL_REPLACE_PODS                = var.replace_pods
    LASTCALL_ENDPOINT_LAG                = var.endpoint_lag
    LASTCALL_JOB_WAIT                    = var.job_wait
    LASTCALL_BUDGET_WAIT                 = var.budget_wait
    LASTCALL_UNREADY_WAIT                = var.unready_wait
    LASTCALL_VOLUME_WAIT                 = var.volume_wait
    LASTCALL_FLUSH_PAUSE                 = var.flush_pause
    LASTCALL_SESSION_SELECTOR            = var.session_selector
    LASTCALL_SHINYPROXY_SERVER_SELECTOR  = var.shinyproxy_server_selector
    LASTCALL_SHINYPROXY_SESSIONS_SURVIVE = var.shinyproxy_sessions_survive
    LASTCALL_STOP_ORPHANS                = var.stop_orphans
    LASTCALL_OUTCOME_TOPIC_ARN           = var.outcome_topic_arn
  }
}
# END variables
