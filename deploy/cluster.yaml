# A cluster on AWS for Ray's launcher. From the checkout:
#   pip wheel --no-deps --wheel-dir dist .
#   ray up deploy/cluster.yaml
#   ray exec deploy/cluster.yaml 'raydal certify mnist --preset paper --address auto --wait --device cuda --workers 8 --out mnist'
#   ray rsync-down deploy/cluster.yaml mnist .
#   ray down deploy/cluster.yaml
# The head launches the workers, so its role (ray-autoscaler-v1) needs ssm:GetParameters, as you do.
# Or else put the image's own id in place of the look-up.
cluster_name: raydal
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: raydal

head_node_type: head
available_node_types:
  head:
    # The driver runs here, and no units do.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # EC2 looks the id up for the region. Ray's default image has too old a GPU driver.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      # A lost node costs only the work since its last checkpoints.
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

file_mounts:
  ~/dist: ./dist
setup_commands:
  - pip install ~/dist/raydal-*.whl

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
