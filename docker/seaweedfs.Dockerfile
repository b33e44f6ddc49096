FROM chrislusf/seaweedfs:4.18

USER root
RUN install -d -o 1000 -g 1000 /var/lib/seaweedfs
COPY docker/seaweedfs.sh /seaweedfs.sh

USER 1000:1000
ENV DATA_DIR=/var/lib/seaweedfs
ENTRYPOINT ["sh", "/seaweedfs.sh"]
