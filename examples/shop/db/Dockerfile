FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-15
ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin:/bin PGDATA=/data/postgres
COPY start.sh /
USER postgres
VOLUME /data
STOPSIGNAL SIGINT
HEALTHCHECK CMD ["pg_isready"]
CMD ["/start.sh"]
