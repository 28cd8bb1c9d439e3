AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: lastcall holds a leaving EKS node until its traffic, pods and sessions have ended.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: { default: Start with these. Only ClusterName is required. }
        Parameters:
          # BEGIN first: `python -m tools.settings` writes these.
          - ClusterName
          - Gate
          - AlarmTopicArn
          - Mode
          - MaxHold
          # END first

Parameters:
  # BEGIN parameters: `python -m tools.settings` writes these from settings.py.
  ClusterName:
    Type: String
    Description: The EKS cluster that this installation serves.
    AllowedPattern: '[0-9A-Za-z][A-Za-z0-9_-]{0,99}'
    ConstraintDescription: must be an EKS cluster's name, such as prod
  Gate:
    Type: String
    Default: 'false'
    Description: private adds the gate, which makes the evictions of managed groups, autoscalers and kubectl drain wait. true adds the gate as a public endpoint.
    AllowedValues: ['false', private, 'true']
  AlarmTopicArn:
    Type: String
    Default: ''
    Description: An SNS topic that the alarms notify. Without one, they only change state.
    AllowedPattern: (arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?
    ConstraintDescription: must be empty or the ARN of an SNS topic
  Mode:
    Type: String
    Default: enforce
    Description: observe only records what a drain would do. A group's tag lastcall/mode overrides it.
    AllowedValues: [enforce, observe]
  MaxHold:
    Type: String
    Default: ''
    Description: The time until a drain's deadline. A group's tag lastcall/max-hold overrides it. By default 6h.
    AllowedPattern: ((?=.*[1-9])([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration above zero, such as 6h
  HookName:
    Type: String
    Default: lastcall
    Description: The termination hook's name. The launch hook adds -launch. No other hook is touched.
    AllowedPattern: '[A-Za-z0-9_/-]{1,255}'
    ConstraintDescription: must be letters, digits, _, / and -, such as lastcall
  NamespaceMaxHold:
    Type: String
    Default: ''
    Description: Shorter holds for the pods of some namespaces. * stands for all that are not named.
    AllowedPattern: ((\*|[a-z0-9-]{1,63})=([0-9]+(\.[0-9]+)?(h|m|s|ms))+(, ?(\*|[a-z0-9-]{1,63})=([0-9]+(\.[0-9]+)?(h|m|s|ms))+)*)?
    ConstraintDescription: must be empty or a list of namespace=duration, such as *=30m,shinyproxy=6h
  MaxOvertime:
    Type: String
    Default: ''
    Description: How long past the deadline pods may take to stop gracefully. 0s allows no time. By default 1h.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 1h
  AtDeadline:
    Type: String
    Default: ''
    Description: stop deletes what is left in time for its grace period. abandon stops no pod. By default stop.
    AllowedValues: ['', stop, abandon]
  FollowAutoscaler:
    Type: String
    Default: ''
    Description: true has each tick list the Nodes, for cluster-autoscaler's taint and for stray marks. By default true.
    AllowedValues: ['', 'true', 'false']
  FollowMaintenance:
    Type: String
    Default: 'true'
    Description: true drains a node ahead of maintenance that AWS has scheduled.
    AllowedValues: ['true', 'false']
  OnRebalance:
    Type: String
    Default: ignore
    Description: 'What to do on a Spot rebalance recommendation: ignore, cordon or drain.'
    AllowedValues: [ignore, cordon, drain]
  RebalanceWait:
    Type: String
    Default: ''
    Description: When to reopen a node, if nothing has followed its rebalance recommendation. By default 30m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 30m
  SteerRefresh:
    Type: String
    Default: ''
    Description: true keeps pods off the nodes that an instance refresh will replace. By default true.
    AllowedValues: ['', 'true', 'false']
  LaunchWait:
    Type: String
    Default: ''
    Description: With the launch hook, how long a new instance may take to become a working node. By default 10m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 10m
  NlbMinDrain:
    Type: String
    Default: ''
    Description: How long an NLB may go on opening flows to a deregistered target. 0s turns it off. By default 120s.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 120s
  WatchOnly:
    Type: String
    Default: 'false'
    Description: true leaves deregistering to the cluster's controller, and drops the permission.
    AllowedValues: ['true', 'false']
  BalancerTag:
    Type: String
    Default: ''
    Description: lastcall may deregister only from the target groups and Classic load balancers that have this tag.
    AllowedPattern: ([A-Za-z0-9_.:/+@-]([A-Za-z0-9 _.:/+@-]{0,126}[A-Za-z0-9_.:/+@-])?=[A-Za-z0-9_.:/+@-]([A-Za-z0-9 _.:/+@-]{0,254}[A-Za-z0-9_.:/+@-])?)?
    ConstraintDescription: must be empty or a tag's key=value, with no space around either, such as team=shop
  ControllerWait:
    Type: String
    Default: ''
    Description: How long to wait for a controller to deregister a node, where lastcall does not. By default 5m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 5m
  ReplacementWait:
    Type: String
    Default: ''
    Description: How long to wait for a pod's successor or a last target's replacement, with no sign of one, once the node must go. By default 5m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 5m
  BalancerRate:
    Type: String
    Default: ''
    Description: Load balancer reads a second, and as many writes. An account gets about 10 reads, which clusters share. By default 3.
    AllowedPattern: (0?\.[1-9][0-9]*|[1-9][0-9]*(\.[0-9]+)?)?
    ConstraintDescription: must be empty or a number of 0.1 or more
  BalancerBurst:
    Type: String
    Default: ''
    Description: Load balancer reads that may be made at once after a pause. An account gets 40. By default 30.
    AllowedPattern: ([5-9]|[1-9][0-9]+)?
    ConstraintDescription: must be empty or a whole number of 5 or more
  Order:
    Type: String
    Default: ''
    Description: strict evicts nothing until the node has left its load balancers. By default overlap.
    AllowedValues: ['', overlap, strict]
  MaxParallel:
    Type: String
    Default: ''
    Description: How many nodes of one group may evict at once, oldest first. By default, all.
    AllowedPattern: ([1-9]|[1-9][0-9]+)?
    ConstraintDescription: must be empty or a whole number of 1 or more
  BarePods:
    Type: String
    Default: ''
    Description: 'What to do with an ownerless pod that is no known kind of session: wait or evict. By default wait.'
    AllowedValues: ['', wait, evict]
  Daemonsets:
    Type: String
    Default: ''
    Description: evict stops DaemonSet pods last. keep leaves them running to the end. By default evict.
    AllowedValues: ['', evict, keep]
  ReplacePods:
    Type: String
    Default: ''
    Description: false starts no pod's successor first, and so changes no label. By default true.
    AllowedValues: ['', 'true', 'false']
  EndpointLag:
    Type: String
    Default: ''
    Description: How long kube-proxy may go on sending to a pod that has left its Service. By default 3s.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 3s
  JobWait:
    Type: String
    Default: ''
    Description: How long to wait for a Job's pods that would be tried again, once the node must go. 0s evicts them at once. By default 15m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 15m
  BudgetWait:
    Type: String
    Default: ''
    Description: How long to accept a refused eviction before deleting the pod. Empty is to the deadline.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 1h
  UnreadyWait:
    Type: String
    Default: ''
    Description: How long a pod may be unready before its budget stops protecting it. By default 5m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 5m
  VolumeWait:
    Type: String
    Default: ''
    Description: How long to wait for the volumes of evicted pods to detach. By default 2m.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 2m
  FlushPause:
    Type: String
    Default: ''
    Description: A pause after the last pod, for log shippers that keep running. By default 0s.
    AllowedPattern: (([0-9]+(\.[0-9]+)?(h|m|s|ms))+)?
    ConstraintDescription: must be empty or a duration, such as 15s
  SessionSelector:
    Type: String
    Default: ''
    Description: A label selector for more pods that must be waited for and not evicted.
  ShinyproxyServerSelector:
    Type: String
    Default: ''
    Description: A label selector for ShinyProxy servers that the operator did not make. By default app=shinyproxy.
  ShinyproxySessionsSurvive:
    Type: String
    Default: ''
    Description: true says that sessions outlive their server (Redis store, or app recovery). By default false.
    AllowedValues: ['', 'true', 'false']
  StopOrphans:
    Type: String
    Default: ''
    Description: true lets a drain stop ShinyProxy pods that are well past their maximum lifetime. By default false.
    AllowedValues: ['', 'true', 'false']
  OutcomeTopicArn:
    Type: String
    Default: ''
    Description: An SNS topic in this region for finished drains, in a form that Slack shows.
    AllowedPattern: (arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?
    ConstraintDescription: must be empty or the ARN of an SNS topic, such as arn:aws:sns:eu-west-1:111122223333:drains
  CreateAlarms:
    Type: String
    Default: 'true'
    Description: false leaves the alarms out, for those who alert on the metrics themselves.
    AllowedValues: ['true', 'false']
  CreateDashboard:
    Type: String
    Default: 'false'
    Description: true adds a CloudWatch dashboard.
    AllowedValues: ['true', 'false']
  CreateAccessEntry:
    Type: String
    Default: 'true'
    Description: Set to false if the cluster uses only aws-auth, then add the output AwsAuthEntry, and with the gate GateAwsAuthEntry.
    AllowedValues: ['true', 'false']
  PermissionsBoundaryArn:
    Type: String
    Default: ''
    Description: A managed policy that bounds the roles of the function and the gate. It must allow what they do.
    AllowedPattern: (arn:[a-z-]+:iam::(aws|[0-9]{12}):policy/.+)?
    ConstraintDescription: must be empty or the ARN of a managed policy
  KmsKeyArn:
    Type: String
    Default: ''
    Description: A key of your own for the queues, the journal, the logs, the functions' variables and the gate's secret.
    AllowedPattern: (arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?
    ConstraintDescription: must be empty or the ARN of a KMS key
  SubnetIds:
    Type: CommaDelimitedList
    Default: ''
    Description: For a private endpoint, subnets in the cluster's VPC that can reach AWS's APIs.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ''
    Description: With SubnetIds, security groups that the control plane admits on port 443. Terraform takes four at most.
  Architecture:
    Type: String
    Default: arm64
    Description: 'The function''s processor: arm64 or x86_64. One build serves both.'
    AllowedValues: [arm64, x86_64]
  MemorySize:
    Type: String
    Default: ''
    Description: In MB. Lambda gives processor time in proportion. This is a whole core, for fleets. By default 1769.
    AllowedPattern: (25[6-9]|2[6-9][0-9]|[3-9][0-9]{2}|[1-9][0-9]{3}|10[01][0-9]{2}|102[0-3][0-9]|10240)?
    ConstraintDescription: must be empty or a whole number from 256 to 10240
  LogRetentionDays:
    Type: Number
    Default: 30
    Description: How long the function's logs are kept.
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  GateVpcId:
    Type: String
    Default: ''
    Description: For the private gate, the cluster's VPC.
    AllowedPattern: (vpc-[0-9a-f]+)?
    ConstraintDescription: must be empty or a VPC's id
  GateSubnetIds:
    Type: CommaDelimitedList
    Default: ''
    Description: Subnets of that VPC for the gate's interface endpoint, each in another zone.
  GateSourceGroupId:
    Type: String
    Default: ''
    Description: A security group of the control plane. The endpoint admits only its members.
    AllowedPattern: (sg-[0-9a-f]+)?
    ConstraintDescription: must be empty or a security group's id
  GateEndpointId:
    Type: String
    Default: ''
    Description: An interface endpoint for execute-api that you have already, in place of GateVpcId, GateSubnetIds and GateSourceGroupId.
    AllowedPattern: (vpce-[0-9a-f]+)?
    ConstraintDescription: must be empty or a VPC endpoint's id
  GateToken:
    Type: String
    Default: ''
    NoEcho: true
    Description: The secret in the gate's URL. By default, one is generated.
    AllowedPattern: ([A-Za-z0-9_-]{32,128}|-)?
    ConstraintDescription: must be empty or 32 to 128 letters, digits, _ and -
  GatePreviousToken:
    Type: String
    Default: ''
    NoEcho: true
    Description: A second secret that the gate accepts, while you rotate.
    AllowedPattern: ([A-Za-z0-9_-]{32,128}|-)?
    ConstraintDescription: must be empty or 32 to 128 letters, digits, _ and -
  # END parameters

Rules:
  VpcSettingsGoTogether:
    RuleCondition: !Not [{ "Fn::EachMemberEquals": [!Ref SubnetIds, ""] }]
    Assertions:
      - Assert: !Not [{ "Fn::EachMemberEquals": [!Ref SecurityGroupIds, ""] }]
        AssertDescription: SubnetIds needs SecurityGroupIds too.
  PrivateGateHasANetwork:
    RuleCondition: !And [!Equals [!Ref Gate, private], !Equals [!Ref GateEndpointId, ""]]
    Assertions:
      - Assert: !And
          - !Not [!Equals [!Ref GateVpcId, ""]]
          - !Not [{ "Fn::EachMemberEquals": [!Ref GateSubnetIds, ""] }]
          - !Not [!Equals [!Ref GateSourceGroupId, ""]]
        AssertDescription: >-
          Gate=private needs GateVpcId, GateSubnetIds and GateSourceGroupId, or else GateEndpointId.
          lastcall doctor --before-install prints them.

Conditions:
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  Deregisters: !Equals [!Ref WatchOnly, "false"]
  HasBalancerTag: !Not [!Equals [!Ref BalancerTag, ""]]
  FollowsMaintenance: !Equals [!Ref FollowMaintenance, "true"]
  IgnoresRebalance: !Equals [!Ref OnRebalance, ignore]
  HasAccessEntry: !Equals [!Ref CreateAccessEntry, "true"]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasMemorySize: !Not [!Equals [!Ref MemorySize, ""]]
  HasAlarms: !Equals [!Ref CreateAlarms, "true"]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasOutcomeTopic: !Not [!Equals [!Ref OutcomeTopicArn, ""]]
  HasDashboard: !Equals [!Ref CreateDashboard, "true"]
  HasPublicGate: !Equals [!Ref Gate, "true"]
  HasPrivateGate: !Equals [!Ref Gate, private]
  HasGate: !Or [!Condition HasPublicGate, !Condition HasPrivateGate]
  MakesGateEndpoint: !And [!Condition HasPrivateGate, !Equals [!Ref GateEndpointId, ""]]
  HasGateAccessEntry: !And [!Condition HasGate, !Condition HasAccessEntry]
  HasGateAlarm: !And [!Condition HasGate, !Condition HasAlarms]
  GeneratesGateSecret: !And
    - !Condition HasGate
    - !Or [!Equals [!Ref GateToken, ""], !Equals [!Ref GateToken, "-"]]
  HasDashForPrevious: !Equals [!Ref GatePreviousToken, "-"]

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      ContentBasedDeduplication: true
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      # A crashed pass blocks the one message group for this long, so it is only just above the
      # function's timeout.
      VisibilityTimeout: 35
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt QueueDeadLetters.Arn
        maxReceiveCount: 20

  QueueDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      MessageRetentionPeriod: 1209600

  RuleDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      MessageRetentionPeriod: 1209600

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt HookRule.Arn
                  - !GetAtt SpotRule.Arn
                  - !GetAtt MaintenanceRule.Arn
                  - !GetAtt RebalanceRule.Arn
                  - !GetAtt TickRule.Arn

  RuleDeadLettersPolicy:
    Type: AWS::SQS::QueuePolicy
    # The rules run before either policy is made. A tick that the queue refuses then must not page.
    DependsOn: QueuePolicy
    Properties:
      Queues: [!Ref RuleDeadLetters]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt RuleDeadLetters.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt HookRule.Arn
                  - !GetAtt SpotRule.Arn
                  - !GetAtt MaintenanceRule.Arn
                  - !GetAtt RebalanceRule.Arn
                  - !GetAtt TickRule.Arn

  HookRule:
    Type: AWS::Events::Rule
    Properties:
      # Of any name, as a group in observe mode may have only another drainer's hook.
      Description: Instances that wait on a lifecycle hook, and instance refreshes.
      EventPattern:
        source: [aws.autoscaling]
        detail-type:
          - EC2 Instance-terminate Lifecycle Action
          - EC2 Instance-launch Lifecycle Action
          - prefix: EC2 Auto Scaling Instance Refresh
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          SqsParameters: { MessageGroupId: !Ref ClusterName }
          DeadLetterConfig: { Arn: !GetAtt RuleDeadLetters.Arn }

  SpotRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Instances that EC2 takes back in two minutes.
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          SqsParameters: { MessageGroupId: !Ref ClusterName }
          DeadLetterConfig: { Arn: !GetAtt RuleDeadLetters.Arn }

  MaintenanceRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Maintenance that AWS has scheduled for an instance.
      State: !If [FollowsMaintenance, ENABLED, DISABLED]
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
          # us-west-2 and us-east-1 also get backup copies of other regions' events.
          eventRegion: [!Ref AWS::Region, { exists: false }]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          SqsParameters: { MessageGroupId: !Ref ClusterName }
          DeadLetterConfig: { Arn: !GetAtt RuleDeadLetters.Arn }

  RebalanceRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Spot instances that are likely to be interrupted.
      State: !If [IgnoresRebalance, DISABLED, ENABLED]
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance Rebalance Recommendation]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          SqsParameters: { MessageGroupId: !Ref ClusterName }
          DeadLetterConfig: { Arn: !GetAtt RuleDeadLetters.Arn }

  TickRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Drives long waits, and finds instances whose event was lost.
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          SqsParameters: { MessageGroupId: !Ref ClusterName }
          DeadLetterConfig: { Arn: !GetAtt RuleDeadLetters.Arn }

  Journal:
    # checkov:skip=CKV_AWS_28:A restored journal would have old drains act on nodes again.
    # checkov:skip=CKV_AWS_119:KmsKeyArn sets a key of your own.
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      SSESpecification: !If
        - HasKey
        - { SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn }
        - !Ref AWS::NoValue
      TimeToLiveSpecification: { AttributeName: expires_at, Enabled: true }

  Logs:
    Type: AWS::Logs::LogGroup
    # What happened to a node is worth knowing after lastcall is removed. Retention empties it.
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: lambda.amazonaws.com }
            Action: sts:AssumeRole
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: !If
        - InVpc
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: run
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Sid: Trigger
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt Queue.Arn
              - Sid: WakeUps
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt Queue.Arn
              - Sid: Journal
                Effect: Allow
                Action: [dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem]
                Resource: !GetAtt Journal.Arn
              - !If
                - HasKey
                - Sid: Key
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService:
                        - !Sub sqs.${AWS::Region}.amazonaws.com
                        - !Sub dynamodb.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue
              - Sid: OutcomeEvents
                Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
                Condition:
                  StringEquals: { "events:source": lastcall }
              - !If
                - HasOutcomeTopic
                - Sid: OutcomeMessages
                  Effect: Allow
                  Action: sns:Publish
                  Resource: !Ref OutcomeTopicArn
                - !Ref AWS::NoValue
              - Sid: Cluster
                Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
              - Sid: NodeGroups
                Effect: Allow
                Action: eks:DescribeNodegroup
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:nodegroup/${ClusterName}/*
              - Sid: ReadsThatTakeNoResource
                Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeInstanceRefreshes
                  - autoscaling:DescribeLifecycleHooks
                  - autoscaling:DescribeWarmPool
                  - ec2:DescribeInstanceStatus
                  - ec2:DescribeInstances
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              # The load balancing guide lists these for the calls above and below.
              - Sid: ReadsThatBalancersNeed
                Effect: Allow
                Action:
                  - ec2:DescribeAccountAttributes
                  - ec2:DescribeClassicLinkInstances
                  - ec2:DescribeInternetGateways
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - ec2:DescribeVpcClassicLink
                  - ec2:DescribeVpcs
                Resource: "*"
              # A balancer that was made by hand has no cluster's tag. The policies below narrow this.
              - !If
                - Deregisters
                - Sid: Deregister
                  Effect: Allow
                  Action:
                    - elasticloadbalancing:DeregisterInstancesFromLoadBalancer
                    - elasticloadbalancing:DeregisterTargets
                    # To put back an instance that stays after all.
                    - elasticloadbalancing:RegisterInstancesWithLoadBalancer
                    - elasticloadbalancing:RegisterTargets
                  Resource:
                    - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*
                    - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
                - !Ref AWS::NoValue
        # A JSON string, because CloudFormation cannot put a parameter into a map's key.
        - PolicyName: lifecycle-actions
          PolicyDocument: !Sub |
            {
              "Version": "2012-10-17",
              "Statement": [
                {
                  "Sid": "SelfManagedGroups",
                  "Effect": "Allow",
                  "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                  "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                },
                {
                  "Sid": "ManagedGroups",
                  "Effect": "Allow",
                  "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                  "Condition": {"StringEquals": {"aws:ResourceTag/eks:cluster-name": "${ClusterName}"}}
                }
              ]
            }
        # The tags are those of the AWS Load Balancer Controller, Auto Mode and the in-tree controller.
        - PolicyName: other-clusters
          PolicyDocument: !Sub |
            {
              "Version": "2012-10-17",
              "Statement": [
                {
                  "Sid": "OfAnotherController",
                  "Effect": "Deny",
                  "Action": ["elasticloadbalancing:Deregister*", "elasticloadbalancing:Register*"],
                  "Resource": "*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/elbv2.k8s.aws/cluster": "false", "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "true"},
                    "StringNotEquals": {"aws:ResourceTag/elbv2.k8s.aws/cluster": "${ClusterName}"}
                  }
                },
                {
                  "Sid": "OfAnotherAutoModeCluster",
                  "Effect": "Deny",
                  "Action": ["elasticloadbalancing:Deregister*", "elasticloadbalancing:Register*"],
                  "Resource": "*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/eks:eks-cluster-name": "false", "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "true"},
                    "StringNotEquals": {"aws:ResourceTag/eks:eks-cluster-name": "${ClusterName}"}
                  }
                },
                {
                  "Sid": "OfAnotherClustersService",
                  "Effect": "Deny",
                  "Action": ["elasticloadbalancing:Deregister*", "elasticloadbalancing:Register*"],
                  "Resource": "*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/kubernetes.io/service-name": "false", "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "true"}
                  }
                }
              ]
            }
        - !If
          - HasBalancerTag
          - PolicyName: tagged-balancers
            PolicyDocument: !Sub
              - |
                {
                  "Version": "2012-10-17",
                  "Statement": [
                    {
                      "Sid": "WithoutTheTag",
                      "Effect": "Deny",
                      "Action": ["elasticloadbalancing:Deregister*", "elasticloadbalancing:Register*"],
                      "Resource": "*",
                      "Condition": {"StringNotEquals": {"aws:ResourceTag/${Key}": "${Value}"}}
                    }
                  ]
                }
              # The added = gives an empty parameter two parts too.
              - Key: !Select [0, !Split ["=", !Sub "${BalancerTag}="]]
                Value: !Select [1, !Split ["=", !Sub "${BalancerTag}="]]
          - !Ref AWS::NoValue

  GateSecret:
    Type: AWS::SecretsManager::Secret
    Condition: GeneratesGateSecret
    Properties:
      Description: !Sub The secret in the URL of lastcall's gate for cluster ${ClusterName}.
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      GenerateSecretString: { PasswordLength: 48, ExcludePunctuation: true }

  GateLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasGate
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  GateRole:
    Type: AWS::IAM::Role
    Condition: HasGate
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: lambda.amazonaws.com }
            Action: sts:AssumeRole
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: !If
        - InVpc
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: run
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt GateLogs.Arn
              - Sid: Events
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt Queue.Arn
              - Sid: Journal
                Effect: Allow
                Action: dynamodb:BatchGetItem
                Resource: !GetAtt Journal.Arn
              - Sid: Hints
                Effect: Allow
                Action: dynamodb:PutItem
                Resource: !GetAtt Journal.Arn
                Condition:
                  ForAllValues:StringEquals:
                    dynamodb:LeadingKeys: [!Sub "hints#${ClusterName}"]
              - !If
                - HasKey
                - Sid: Key
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService:
                        - !Sub sqs.${AWS::Region}.amazonaws.com
                        - !Sub dynamodb.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue
              - Sid: Cluster
                Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}

  GateFunction:
    # checkov:skip=CKV_AWS_115:A throttled call lets its eviction through. The API's stage limits the rate.
    # checkov:skip=CKV_AWS_116:It is never invoked asynchronously.
    Type: AWS::Serverless::Function
    Condition: HasGate
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: !Sub Makes evictions wait on the leaving nodes of cluster ${ClusterName}.
      CodeUri: handler/
      Handler: lastcall.gate.handler
      Runtime: python3.13
      Architectures: [!Ref Architecture]
      # A whole core. A drain is one call for each pod at once, so most are cold starts.
      MemorySize: 1769
      # The API server waits no longer.
      Timeout: 10
      Role: !GetAtt GateRole.Arn
      KmsKeyArn: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref GateLogs
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds }
        - !Ref AWS::NoValue
      Environment:
        Variables:
          LASTCALL_CLUSTER_NAME: !Ref ClusterName
          LASTCALL_QUEUE_URL: !Ref Queue
          LASTCALL_TABLE_NAME: !Ref Journal
          LASTCALL_MODE: !Ref Mode
          LASTCALL_GATE_TOKEN: !If
            - GeneratesGateSecret
            - !Sub "{{resolve:secretsmanager:${GateSecret}}}"
            - !Ref GateToken
          LASTCALL_GATE_PREVIOUS_TOKEN: !If [HasDashForPrevious, "", !Ref GatePreviousToken]
          # For `lastcall gate`, which reads the whole URL from here.
          LASTCALL_GATE_ENDPOINT: !If
            - HasPrivateGate
            - !Sub
              - https://${GatePrivateApi}-${Endpoint}.execute-api.${AWS::Region}.${AWS::URLSuffix}/gate
              - Endpoint: !If [MakesGateEndpoint, !Ref GateEndpoint, !Ref GateEndpointId]
            - !GetAtt GateApi.ApiEndpoint

  GateAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasGateAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt GateRole.Arn
      KubernetesGroups: [lastcall-gate]

  GateApi:
    Type: AWS::ApiGatewayV2::Api
    Condition: HasPublicGate
    Properties:
      Name: !Sub lastcall-${ClusterName}
      ProtocolType: HTTP

  GateIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasPublicGate
    Properties:
      ApiId: !Ref GateApi
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt GateFunction.Arn
      PayloadFormatVersion: "2.0"
      TimeoutInMillis: 10000

  # The API server cannot sign a request. The function checks the secret.
  GateRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasPublicGate
    Properties:
      ApiId: !Ref GateApi
      RouteKey: POST /{secret}
      Target: !Sub integrations/${GateIntegration}

  GateStage:
    # checkov:skip=CKV_AWS_95:An access log could hold the secret path.
    Type: AWS::ApiGatewayV2::Stage
    Condition: HasPublicGate
    Properties:
      ApiId: !Ref GateApi
      StageName: $default
      AutoDeploy: true
      # A throttled call lets its eviction through. The burst is eleven nodes of 110 pods at once,
      # and the most that some regions allow. The rate is 22 such nodes that are retried each 5 s.
      DefaultRouteSettings: { ThrottlingBurstLimit: 1250, ThrottlingRateLimit: 500 }

  GateEndpointGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: MakesGateEndpoint
    Metadata:
      cfn-lint: { config: { ignore_checks: [W1030] } } # The rule above refuses an empty id.
    Properties:
      GroupDescription: Admits the control plane to the gate of lastcall.
      VpcId: !Ref GateVpcId
      SecurityGroupIngress:
        - Description: The API server calls the webhook.
          IpProtocol: tcp
          FromPort: 443
          ToPort: 443
          SourceSecurityGroupId: !Ref GateSourceGroupId
      SecurityGroupEgress:
        - Description: Matches nothing. Without a rule, CloudFormation allows everything.
          IpProtocol: "-1"
          CidrIp: 127.0.0.1/32

  GateEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: MakesGateEndpoint
    Metadata:
      cfn-lint: { config: { ignore_checks: [W1030] } } # The rule above refuses an empty id.
    Properties:
      VpcEndpointType: Interface
      ServiceName: !Sub com.amazonaws.${AWS::Region}.execute-api
      VpcId: !Ref GateVpcId
      SubnetIds: !Ref GateSubnetIds
      SecurityGroupIds: [!Ref GateEndpointGroup]
      # Private DNS would cut the whole VPC off from every public API of API Gateway.
      PrivateDnsEnabled: false
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # The API names the endpoint, so the endpoint cannot name the API.
          - Effect: Allow
            Principal: "*"
            Action: execute-api:Invoke
            Resource: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:*/gate/POST/*

  GatePrivateApi:
    Type: AWS::ApiGateway::RestApi
    Condition: HasPrivateGate
    Properties:
      Name: !Sub lastcall-${ClusterName}
      # The association gives the API a public DNS name with the endpoint's private addresses.
      EndpointConfiguration:
        Types: [PRIVATE]
        VpcEndpointIds: [!If [MakesGateEndpoint, !Ref GateEndpoint, !Ref GateEndpointId]]
      Policy:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: "*"
            Action: execute-api:Invoke
            Resource: execute-api:/*
            Condition:
              StringEquals:
                aws:SourceVpce: !If [MakesGateEndpoint, !Ref GateEndpoint, !Ref GateEndpointId]

  GatePrivateResource:
    Type: AWS::ApiGateway::Resource
    Condition: HasPrivateGate
    Properties:
      RestApiId: !Ref GatePrivateApi
      ParentId: !GetAtt GatePrivateApi.RootResourceId
      PathPart: "{secret}"

  GatePrivateMethod:
    # checkov:skip=CKV_AWS_59:The API server cannot sign a request. The API's policy and the secret guard it.
    Type: AWS::ApiGateway::Method
    Condition: HasPrivateGate
    Properties:
      RestApiId: !Ref GatePrivateApi
      ResourceId: !Ref GatePrivateResource
      HttpMethod: POST
      AuthorizationType: NONE
      Integration:
        Type: AWS_PROXY
        IntegrationHttpMethod: POST
        Uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${GateFunction.Arn}/invocations
        TimeoutInMillis: 10000

  # Only a new deployment takes up a change to the policy or the method, so rename this with one.
  GatePrivateDeployment:
    Type: AWS::ApiGateway::Deployment
    Condition: HasPrivateGate
    DependsOn: GatePrivateMethod
    Properties:
      RestApiId: !Ref GatePrivateApi

  GatePrivateStage:
    # checkov:skip=CKV_AWS_73:A trace would hold the secret path.
    # checkov:skip=CKV_AWS_76:An access log could hold the secret path.
    # checkov:skip=CKV_AWS_120:No answer may be given twice.
    Type: AWS::ApiGateway::Stage
    Condition: HasPrivateGate
    Properties:
      RestApiId: !Ref GatePrivateApi
      DeploymentId: !Ref GatePrivateDeployment
      StageName: gate
      MethodSettings:
        - ResourcePath: /*
          HttpMethod: "*"
          ThrottlingBurstLimit: 1250
          ThrottlingRateLimit: 500

  GatePermission:
    Type: AWS::Lambda::Permission
    Condition: HasGate
    Properties:
      FunctionName: !Ref GateFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub
        - arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*
        - Api: !If [HasPrivateGate, !Ref GatePrivateApi, !Ref GateApi]

  Function:
    # checkov:skip=CKV_AWS_115:The one message group of the FIFO queue allows one invocation at a time.
    # checkov:skip=CKV_AWS_116:It is never invoked asynchronously. The queue has a dead-letter queue.
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: !Sub Drains the leaving nodes of cluster ${ClusterName}.
      CodeUri: handler/
      Handler: lastcall.app.handler
      Runtime: python3.13
      Architectures: [!Ref Architecture]
      MemorySize: !If [HasMemorySize, !Ref MemorySize, 1769]
      Timeout: 30
      Role: !GetAtt Role.Arn
      # The function wakes itself through its own queue. Each drain's deadline bounds that loop.
      RecursiveLoop: Allow
      KmsKeyArn: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref Logs
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds }
        - !Ref AWS::NoValue
      Environment:
        Variables:
          LASTCALL_QUEUE_URL: !Ref Queue
          LASTCALL_TABLE_NAME: !Ref Journal
          # For `lastcall gate` and doctor.
          LASTCALL_GATE_FUNCTION: !If [HasGate, !Ref GateFunction, ""]
          # Only hints are taken from this sender.
          LASTCALL_GATE_ROLE_ID: !If [HasGate, !GetAtt GateRole.RoleId, ""]
          # BEGIN variables: `python -m tools.settings` writes these from settings.py.
          LASTCALL_CLUSTER_NAME: !Ref ClusterName
          LASTCALL_GATE: !Ref Gate
          LASTCALL_MODE: !Ref Mode
          LASTCALL_MAX_HOLD: !Ref MaxHold
          LASTCALL_HOOK_NAME: !Ref HookName
          LASTCALL_NAMESPACE_MAX_HOLD: !Ref NamespaceMaxHold
          LASTCALL_MAX_OVERTIME: !Ref MaxOvertime
          LASTCALL_AT_DEADLINE: !Ref AtDeadline
          LASTCALL_FOLLOW_AUTOSCALER: !Ref FollowAutoscaler
          LASTCALL_FOLLOW_MAINTENANCE: !Ref FollowMaintenance
          LASTCALL_ON_REBALANCE: !Ref OnRebalance
          LASTCALL_REBALANCE_WAIT: !Ref RebalanceWait
          LASTCALL_STEER_REFRESH: !Ref SteerRefresh
          LASTCALL_LAUNCH_WAIT: !Ref LaunchWait
          LASTCALL_NLB_MIN_DRAIN: !Ref NlbMinDrain
          LASTCALL_WATCH_ONLY: !Ref WatchOnly
          LASTCALL_BALANCER_TAG: !Ref BalancerTag
          LASTCALL_CONTROLLER_WAIT: !Ref ControllerWait
          LASTCALL_REPLACEMENT_WAIT: !Ref ReplacementWait
          LASTCALL_BALANCER_RATE: !Ref BalancerRate
          LASTCALL_BALANCER_BURST: !Ref BalancerBurst
          LASTCALL_ORDER: !Ref Order
          LASTCALL_MAX_PARALLEL: !Ref MaxParallel
          LASTCALL_BARE_PODS: !Ref BarePods
          LASTCALL_DAEMONSETS: !Ref Daemonsets
          LASTCALL_REPLACE_PODS: !Ref ReplacePods
          LASTCALL_ENDPOINT_LAG: !Ref EndpointLag
          LASTCALL_JOB_WAIT: !Ref JobWait
          LASTCALL_BUDGET_WAIT: !Ref BudgetWait
          LASTCALL_UNREADY_WAIT: !Ref UnreadyWait
          LASTCALL_VOLUME_WAIT: !Ref VolumeWait
          LASTCALL_FLUSH_PAUSE: !Ref FlushPause
          LASTCALL_SESSION_SELECTOR: !Ref SessionSelector
          LASTCALL_SHINYPROXY_SERVER_SELECTOR: !Ref ShinyproxyServerSelector
          LASTCALL_SHINYPROXY_SESSIONS_SURVIVE: !Ref ShinyproxySessionsSurvive
          LASTCALL_STOP_ORPHANS: !Ref StopOrphans
          LASTCALL_OUTCOME_TOPIC_ARN: !Ref OutcomeTopicArn
          # END variables
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt Queue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]

  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt Role.Arn
      KubernetesGroups: [lastcall]

  # No alarm has a dimension for the node, so fifty stuck nodes give one page.
  BlockedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        A budget, a refusal or an error has blocked a node of ${ClusterName} for 15 minutes.
        See which: lastcall status --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: lastcall
      MetricName: DrainsBlocked
      Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  NearDeadlineAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        A node of ${ClusterName} is near the deadline at which its pods are stopped.
        See why: lastcall status --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: lastcall
      MetricName: DrainsNearDeadline
      Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  UncleanOutcomeAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        A node's drain in ${ClusterName} may have cost requests or work.
        See its disruptions: lastcall history --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: lastcall
      MetricName: DrainsWithDisruptions
      Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  MissingHookAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        A group of ${ClusterName} has no hook, so its nodes would die undrained.
        See which: lastcall hooks list --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: lastcall
      MetricName: GroupsWithoutHook
      Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  FailingPassesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        lastcall keeps failing in ${ClusterName}, so nodes are held and not drained.
        Find the cause: lastcall doctor --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - { Id: total, Expression: SUM(METRICS()) }
        - Id: handled
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Sum
            Metric:
              Namespace: lastcall
              MetricName: Errors
              Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
        - Id: crashed
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Sum
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        Events for ${ClusterName} could not be delivered to lastcall, or kept crashing it.
        Read them in its two dead-letter queues.
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - { Id: total, Expression: SUM(METRICS()) }
        - Id: queue
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Maximum
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt QueueDeadLetters.QueueName }]
        - Id: rules
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Maximum
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt RuleDeadLetters.QueueName }]
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  NoTickAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmDescription: !Sub >-
        lastcall has stopped running in ${ClusterName}, so waiting nodes get no heartbeat.
        Find the cause: lastcall doctor --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: lastcall
      MetricName: Ticks
      Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      # A new alarm is evaluated at once, before the first tick can have been counted.
      WarmUpConfiguration:
        WarmUpPeriodDurationInMinutes: 15
        OnlyStartEvaluatingAfterWarmUpPeriodEnds: true

  GateNotReachedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasGateAlarm
    Properties:
      AlarmDescription: !Sub >-
        The API server of ${ClusterName} does not reach lastcall's gate, so evictions do not wait.
        Find the cause: lastcall doctor --cluster ${ClusterName}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: lastcall
      MetricName: GateNotReached
      Dimensions: [{ Name: cluster, Value: !Ref ClusterName }]
      Statistic: Sum
      # Five periods span three whole ones, so there are at least 15 minutes from the deploy to
      # applying the webhook.
      Period: 300
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardBody: !Sub
        - |
          {"widgets": [${Alarms}
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Drains by outcome", "region": "${AWS::Region}", "view": "timeSeries", "stacked": true,
              "metrics": [[{"expression": "SEARCH('{lastcall,cluster,outcome} cluster=\"${ClusterName}\" MetricName=\"Drains\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Longest hold, in seconds", "region": "${AWS::Region}", "view": "timeSeries",
              "metrics": [[{"expression": "SEARCH('{lastcall,cluster,outcome} cluster=\"${ClusterName}\" MetricName=\"TimeHeld\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Health", "region": "${AWS::Region}", "view": "timeSeries", "stat": "Sum", "period": 60,
              "metrics": [
                ["lastcall", "Ticks", "cluster", "${ClusterName}"],
                ["lastcall", "Errors", "cluster", "${ClusterName}"],
                ["lastcall", "DrainsBlocked", "cluster", "${ClusterName}"],
                ["lastcall", "DrainsNearDeadline", "cluster", "${ClusterName}"]]}},
            {"type": "metric", "width": 24, "height": 6, "properties": {
              "title": "Open drains", "region": "${AWS::Region}", "view": "timeSeries", "stat": "Maximum", "period": 60,
              "metrics": [
                ["lastcall", "OpenDrains", "cluster", "${ClusterName}"],
                ["lastcall", "OldestDrainSeconds", "cluster", "${ClusterName}", {"yAxis": "right"}]]}},
            {"type": "log", "width": 24, "height": 9, "properties": {
              "title": "Finished drains", "region": "${AWS::Region}", "view": "table",
              "query": "SOURCE '${Logs}' | filter message = 'Drain finished' | fields @timestamp, node, instance, outcome, held_seconds, reason | sort @timestamp desc | limit 50"}}
          ]}
        - Alarms: !If
            - HasAlarms
            - !Sub
              - |
                {"type": "alarm", "width": 24, "height": 3, "properties": {"title": "Alarms", "alarms": [
                  "${BlockedAlarm.Arn}", "${NearDeadlineAlarm.Arn}", "${UncleanOutcomeAlarm.Arn}",
                  "${MissingHookAlarm.Arn}", "${FailingPassesAlarm.Arn}", "${DeadLettersAlarm.Arn}",
                  "${NoTickAlarm.Arn}"${OfTheGate}]}},
              - OfTheGate: !If [HasGateAlarm, !Sub ', "${GateNotReachedAlarm.Arn}"', ""]
            - ""

Outputs:
  Version:
    Value: 0.4.0
  FunctionName:
    Value: !Ref Function
  QueueUrl:
    Value: !Ref Queue
  TableName:
    Value: !Ref Journal
  LogGroupName:
    Value: !Ref Logs
  RoleArn:
    Value: !GetAtt Role.Arn
  AwsAuthEntry:
    Description: With CreateAccessEntry=false, add this line to mapRoles in kube-system/aws-auth.
    Value: !Sub "- {rolearn: '${Role.Arn}', username: lastcall, groups: [lastcall]}"
  GateFunctionName:
    Description: Empty without the gate. `lastcall gate` prints the webhook configuration.
    Value: !If [HasGate, !Ref GateFunction, ""]
  GateAwsAuthEntry:
    Description: With the gate and CreateAccessEntry=false, add this line to mapRoles too.
    Value: !If
      - HasGate
      - !Sub "- {rolearn: '${GateRole.Arn}', username: lastcall-gate, groups: [lastcall-gate]}"
      - ""
