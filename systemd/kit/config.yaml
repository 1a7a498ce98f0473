# Shiftwatch's configuration. After a change:
#
#   sudo shiftwatch check
#   sudo systemctl reload-or-restart shiftwatch     (restart, for `web` and `backend`)
#
# To use a setting, uncomment its lines.

#cameras:
#  Back Porch:
#    url: rtsp://192.0.2.10/stream2     # a sub-stream of about 640x360 is sufficient
#    username: viewer
#    password: "p@ss/word"

# The review page listens on this machine only. This opens it to the network, with TLS.
#web:
#  listen: 0.0.0.0:8470

# `days` deletes old events. `quota` deletes pictures and clips.
#retention:
#  days: 30
#  quota: 8GB
