# The programs of the scenario `callers`.
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/opt/java/bin:/opt/patroni/bin:/bin
USER 100:1000
