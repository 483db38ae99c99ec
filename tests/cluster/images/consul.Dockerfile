# Stands in for the official image, with its user, its entrypoint, a shell and curl, which is
# all that the Helm chart relies on. The tests' applications run from it too.
FROM scratch
COPY --chown=100:1000 . /
ENV PATH=/usr/local/bin:/bin
ENTRYPOINT ["docker-entrypoint.sh"]
