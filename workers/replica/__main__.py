"""`python -m workers.replica FD`: a freshly spawned child, with its lifeline at FD."""

import socket
import sys

from workers.replica.child import obey

obey(socket.socket(fileno=int(sys.argv[1])))
