AWSTemplateFormatVersion: "2010-09-09"
Description: Puts lastcall's termination hook on one existing Auto Scaling group.

# If your own template defines the group, put the four hook properties below in the group's
# LifecycleHookSpecificationList instead. CloudFormation deletes a separate hook before its group,
# so the nodes would die undrained when you delete that stack.
#
# Deleting a hook terminates the instances that wait on it. Before you delete this stack or change
# its parameters, run `lastcall hooks remove GROUP`, which refuses while a node is draining.

Parameters:
  GroupName:
    Type: String
  HookName:
    Type: String
    Default: lastcall

Resources:
  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Properties:
      AutoScalingGroupName: !Ref GroupName
      LifecycleHookName: !Ref HookName
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      # AWS lets an instance wait for 100 timeouts, up to 48 hours. 1800 s reaches that limit.
      HeartbeatTimeout: 1800
      # If lastcall is gone, the instance still terminates after the timeout.
      DefaultResult: CONTINUE
