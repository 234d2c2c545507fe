FROM python:3.14-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/retina \
    && /opt/retina/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.14-slim
RUN useradd --system --uid 10001 --create-home retina \
    && install -d -o retina -m 700 /data
COPY --from=build /opt/retina /opt/retina
ENV PATH=/opt/retina/bin:$PATH RETINA_DATA_DIR=/data
USER retina
WORKDIR /home/retina
VOLUME /data
EXPOSE 8000
CMD ["retina", "serve", "--host", "0.0.0.0"]
