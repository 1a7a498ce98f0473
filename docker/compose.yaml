# Start one service: docker compose up --detach cpu
x-shiftwatch: &shiftwatch
  restart: unless-stopped
  init: true
  hostname: ${SHIFTWATCH_HOSTNAME:-shiftwatch}
  environment:
    TZ: ${TZ:-UTC}
  ports:
    - ${SHIFTWATCH_LISTEN:-127.0.0.1:8470}:8470
  volumes:
    - &config-volume ./config:/etc/shiftwatch:ro
    - &data-volume data:/var/lib/shiftwatch
  read_only: true
  tmpfs:
    - /tmp
    - /home/shiftwatch:uid=8470
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: ${SHIFTWATCH_MEMORY:-3g}
  stop_grace_period: 20s
  logging:
    driver: local

x-jetson: &jetson
  <<: *shiftwatch
  runtime: nvidia
  volumes:
    - *config-volume
    - *data-volume
    # NVIDIA's runtime does not mount this. `shiftwatch doctor` reads the L4T release from it.
    - /etc/nv_tegra_release:/etc/nv_tegra_release:ro

services:
  cpu:
    <<: *shiftwatch
    profiles: [cpu]
    build:
      context: ..
      dockerfile: docker/Dockerfile

  nano:
    <<: *jetson
    profiles: [nano]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE: nvcr.io/nvidia/l4t-base:r32.7.1
        TARGET: nano

  # TensorRT loads the host's libnvdla_compiler.so, which some JetPack 6 hosts lack:
  # sudo apt install nvidia-l4t-dla-compiler
  orin:
    <<: *jetson
    profiles: [orin]
    # The host's render group: getent group render
    group_add: ["${RENDER_GID:-104}"]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE: ${ORIN_BASE:-nvcr.io/nvidia/l4t-jetpack:r36.4.0}
        TARGET: orin

volumes:
  data:
