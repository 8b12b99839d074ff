# One image for the scheduler, the workers and the job. From the project's root:
#   docker build -f deploy/Dockerfile -t dnorm .
FROM python:3.12-slim

# Any of s3, gcs and azure, with commas between.
ARG EXTRAS=s3
ENV DNORM_CACHE_DIR=/home/dnorm/kernels PYTHONUNBUFFERED=1

COPY . /opt/dnorm
RUN pip install --no-cache-dir "/opt/dnorm[$EXTRAS]"
RUN useradd --create-home --uid 10001 dnorm && install -d -o dnorm -m 700 /etc/dnorm/tls

USER 10001
WORKDIR /home/dnorm
# Compiled for the processor that builds the image. On another kind, a container compiles its own at first use.
RUN ["python", "/opt/dnorm/deploy/compile_kernels.py"]

CMD ["dnorm", "--help"]
