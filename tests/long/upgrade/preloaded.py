"""An `ekbaar` command that starts at once. A server imports the product once, and forks for each command.

`preloaded.py SOCKET` is the server. `preloaded.py SOCKET ekbaar ARGS` hands it a command, with its folder,
environment and standard streams, and then passes on SIGTERM and the exit status.
"""

# ruff: noqa: T201

import json
import os
import signal
import socket
import sys

_MAX_REQUEST_BYTES = 2**17


def serve(path):
    import gc
    from importlib import import_module
    from importlib.metadata import entry_points

    (command,) = entry_points(group="console_scripts", name="ekbaar")
    main = command.load()
    for name in ("ekbaar.app.services", "ekbaar.app.api.server", "ekbaar.devkit.stack.discovery"):
        import_module(name)
    gc.freeze()  # so that no command copies the server's memory to collect it
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        print("Ready.", flush=True)
        while True:
            with listener.accept()[0] as client:
                if not os.fork():
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _run_for(client, main)


def _run_for(client, main):
    request, streams, *_ = socket.recv_fds(client, _MAX_REQUEST_BYTES, 3)
    sys.argv, folder, environment = json.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    client.send(b"%d" % os.getpid())
    status = 1
    try:
        main()
        status = 0
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        else:
            status = stop.code or 0
    except BaseException as error:
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        sys.stdout.flush()
        client.send(b"%d" % status)
        os._exit(status)


def ask(path, *arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(path)
        socket.send_fds(server, [json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode()], [0, 1, 2])  # noqa: PTH109
        pid = int(server.recv(20))
        signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
        sys.exit(int(server.recv(20) or 1))


if __name__ == "__main__":
    (ask if len(sys.argv) > 2 else serve)(*sys.argv[1:])
