# A scheduler and two workers on mutual TLS, an S3 server, and a job. From the project's root:
#   export DNORM_S3_KEY=dnorm DNORM_S3_SECRET=$(openssl rand -hex 16)
#   docker build -f deploy/Dockerfile -t dnorm .
#   docker compose -f deploy/compose.yaml run --rm job
#   docker compose -f deploy/compose.yaml down
name: dnorm

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${DNORM_S3_KEY:?choose an access key for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${DNORM_S3_SECRET:?choose a secret for the S3 server}

x-dnorm: &dnorm
  image: dnorm
  pull_policy: never # it is built here; a registry's image of that name would be a stranger's
  init: true
  cap_drop: [ALL]
  volumes: ["tls:/etc/dnorm/tls:ro"]
  environment:
    <<: *credentials
    AWS_DEFAULT_REGION: us-east-1
    AWS_ENDPOINT_URL: http://s3:8333
    DASK_CONFIG: /opt/dnorm/deploy/tls/dask.yaml
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for credentials, so the rest stay inside the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=100
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["data:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/status"]
      interval: 2s
      retries: 30

  certificates:
    <<: *dnorm
    command: [sh, /opt/dnorm/deploy/tls/make-certificates.sh, /etc/dnorm/tls]
    volumes: ["tls:/etc/dnorm/tls"]

  sample:
    <<: *dnorm
    command: [python, /opt/dnorm/deploy/sample.py]
    depends_on:
      s3: {condition: service_healthy}

  scheduler:
    <<: *dnorm
    command: [dask, scheduler, --host, "tls://scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on:
      certificates: {condition: service_completed_successfully}

  worker:
    <<: *dnorm
    command: [dask, worker, --nthreads, "1", --memory-limit, 1GB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    deploy: {replicas: 2}
    restart: on-failure
    depends_on: [scheduler]

  job:
    <<: *dnorm
    command: [dnorm, run, "s3://data/raw", "s3://data/clean", -m, log1p | zscore, --overwrite, --json]
    depends_on:
      sample: {condition: service_completed_successfully}
      worker: {condition: service_started}

volumes:
  data:
  tls:
