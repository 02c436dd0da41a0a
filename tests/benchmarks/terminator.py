"""nginx, which gives a peer the TLS that it lacks."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.waiting import eventually, free_port

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_max_body_size 32m; client_body_buffer_size 1m; proxy_buffering off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    scgi_temp_path .; uwsgi_temp_path .;
    upstream peer {{ server {address}; keepalive 128; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3;
        ssl_certificate {pem}; ssl_certificate_key {pem};
        proxy_http_version 1.1; proxy_set_header Connection "";
        location / {{ proxy_pass http://peer; }}
    }}
}}
"""


@contextmanager
def behind_tls(url, pem):
    """Yields the same URL, by HTTPS."""
    parts, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = _CONFIG.format(address=parts.netloc, port=port, pem=pem)
        (Path(folder) / "nginx.conf").write_text(config)
        with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf"]) as process:
            try:
                eventually((Path(folder) / "nginx.pid").exists)
                yield f"https://127.0.0.1:{port}{parts.path}"
            finally:
                process.terminate()
