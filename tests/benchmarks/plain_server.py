"""A user's server that does next to nothing, so that what Roost adds to it shows."""

import os

import uvicorn

BLOCK = bytes(1 << 16)


async def app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200})
    for _ in range(int(scope["query_string"] or 0)):
        await send({"type": "http.response.body", "body": BLOCK, "more_body": True})
    await send({"type": "http.response.body", "body": os.environ["AIP_HTTP_PORT"].encode()})


if __name__ == "__main__":
    uvicorn.run(app, port=int(os.environ["AIP_HTTP_PORT"]), lifespan="off", log_level="error")
