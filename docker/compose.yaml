# Two workers and an evaler train the demo: docker compose -f docker/compose.yaml up --build
# No port is published, and the network is internal: a cluster's ports have no authentication.
name: asrkit

x-job: &job
  image: asrkit
  pull_policy: never
  networks: [cluster]
  volumes: [runs:/runs]
  environment:
    ASRKIT_CACHE: /runs/cache
  restart: on-failure:5  # When one worker ends so does the other, and both then resume.
  stop_grace_period: 2m  # Time to finish a step and save.

services:
  worker-0:
    <<: *job
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: >-
      trainer --model=demo.Conformer --logdir=/runs/demo --job=worker --task=0
      --cluster_spec=worker=worker-0:2222,worker-1:2222
  worker-1:
    <<: *job
    command: >-
      trainer --model=demo.Conformer --logdir=/runs/demo --job=worker --task=1
      --cluster_spec=worker=worker-0:2222,worker-1:2222
  evaler:
    <<: *job
    command: >-
      trainer --model=demo.Conformer --logdir=/runs/demo
      --job=controller,evaler_dev,decoder_dev,decoder_once_test@best

networks:
  cluster:
    internal: true

volumes:
  runs:
