FROM docker.io/library/python:3-slim
WORKDIR /app
COPY app.py .
CMD ["python3", "-u", "app.py"]
