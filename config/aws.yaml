# Workers on EC2. The file holds only Ray's keys, so `ray up` accepts it too.
# Replace the image, subnet, security group and key pair with your own.

cluster_name: training
max_workers: 20
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: true    # stop idle on-demand workers, and restart them before launching

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/training.pem

head_node_type: head
available_node_types:
  # Resources and prices are looked up from the instance type. Values written here win.
  head:
    resources: {CPU: 0}        # keeps tasks off the head
    node_config: &machine      # any RunInstances input
      InstanceType: m6i.xlarge
      ImageId: ami-0123456789abcdef0
      KeyName: training
      SubnetIds: [subnet-0123456789abcdef0]
      SecurityGroupIds: [sg-0123456789abcdef0]
  cpu:
    min_workers: 1
    node_config:
      <<: *machine
      InstanceType: m6i.2xlarge
  cpu_spot:
    max_workers: 16
    node_config:
      <<: *machine
      InstanceType: m6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
  gpu:
    max_workers: 4
    node_config:
      <<: *machine
      InstanceType: g5.2xlarge

setup_commands:
  - pip install 'ray[default]==2.61.0' boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --no-monitor    # leaves Ray's own autoscaler off
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
