FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends redis-server
USER redis
CMD ["redis-server", "--protected-mode", "no", "--save", ""]
