# docker compose --profile rocm up     (or cuda, or cpu)
name: kernelyard

x-service: &service
  # Root only until scripts/drop-root has opened the lease directory and joined the GPU devices' groups.
  user: root
  entrypoint: [scripts/drop-root]
  command: [kernelyard, serve, --host, 0.0.0.0]
  # Drivers report the host's process ids, and the watch must tell our workers from neighbours.
  pid: host
  shm_size: 1g
  restart: unless-stopped
  environment:
    - KERNELYARD_TOKEN
    - KERNELYARD_IDLE_MEMORY_MIB
    - KERNELYARD_IDLE_UTILIZATION
    - ROCR_VISIBLE_DEVICES
    - HIP_VISIBLE_DEVICES
    - CUDA_VISIBLE_DEVICES
    - HSA_OVERRIDE_GFX_VERSION
  ports:
    - ${KERNELYARD_BIND:-127.0.0.1}:${KERNELYARD_PORT:-8000}:8000
  volumes:
    - state:/var/lib/kernelyard
    - cache:/var/cache/kernelyard
    - ${KERNELYARD_LEASE_DIR:-/tmp/kernelyard-leases}:/tmp/kernelyard-leases

x-build: &build
  context: .
  network: ${DOCKER_NETWORK:-default}
  args: [BASE_IMAGE, ARCHS]

services:
  rocm:
    <<: *service
    profiles: [rocm]
    image: kernelyard:rocm
    pull_policy: build
    build: { <<: *build, dockerfile: Dockerfile.rocm }
    devices: [/dev/kfd, /dev/dri]

  cuda:
    <<: *service
    profiles: [cuda]
    image: kernelyard:cuda
    pull_policy: build
    build: { <<: *build, dockerfile: Dockerfile.cuda }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  # The CUDA image, given no GPU.
  cpu:
    <<: *service
    profiles: [cpu]
    image: kernelyard:cuda
    pull_policy: build
    build: { <<: *build, dockerfile: Dockerfile.cuda }
    runtime: runc # NVIDIA's, if it is the engine's default, would add every GPU.

volumes:
  state:
  cache:
