# Stands in for the official image, with the entrypoint's path, a shell and curl, which is
# all that the Helm chart relies on. The tests' applications run from it too.
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/bin
ENTRYPOINT ["docker-entrypoint.sh"]
