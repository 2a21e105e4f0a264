FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends gunicorn python3-django python3-psycopg2 python3-redis
WORKDIR /app
COPY shop.py worker.py ./
USER nobody
CMD ["gunicorn", "--bind", "0.0.0.0:8080", "shop"]
