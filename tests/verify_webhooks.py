"""Reads [[body, headers], …], verifies each with the secret in the first argument, and prints the bodies."""

import json
import sys

from standardwebhooks import Webhook

webhook = Webhook(sys.argv[1])
json.dump([webhook.verify(body, headers) for body, headers in json.load(sys.stdin)], sys.stdout)
