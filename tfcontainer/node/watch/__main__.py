import sys

from tfcontainer.node.watch import settings, supervisor

supervisor.run(*settings.parse(sys.argv[1:]))
