"""The dev server that a session starts for the browser tests."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGES = {
    "/": """<title>Crew list</title><h1>Sign on</h1><form method=post action=/sign>
        <p><label>Name <input name=name value=old></label> <label>Rank <input name=rank value=old></label>
        <p><label>Ship <select name=ship><option>Pinta<option value=v>Victoria</select></label>
        <label>Day <input type=date name=day></label>
        <label><input type=checkbox name=swims style="position: absolute; left: -99px"> Swims</label>
        <p style="margin-top: 2000px"><button>Sign</button></form>
        <script>console.log('ready', {knots: 7}, '\\ud83d'); missing()</script>""",
    "/unruly": """<title>Unruly</title><a href=/popup target=_blank>Popup</a> <a href=/file>Chart</a>
        <button onclick="this.after('Answer: ' + confirm('Sure?'))">Ask</button>
        <iframe sandbox=allow-scripts src="http://127.0.0.1:8000/framed"></iframe>
        <p style="position: relative"><button>Under</button><b style="position: absolute; inset: 0"></b>""",
    "/popup": "<script>alert('Ahoy')</script><button onclick='window.close()'>Leave</button>",
    "/framed": "<button onclick=\"this.after('Pressed inside')\">Inner</button>",
    "/long": "".join(f"<p>Line {number}" for number in range(3000)),
    "/endless": "<h1>Begun</h1><img src=/silent>",
    "/tracked": "<img src=https://tracker.invalid/pixel>",
    "/doomed": "<form action=/silent><button name=die>Sink</button></form>",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/silent"):
            if "die" in self.path:
                Path("die").touch()
            threading.Event().wait()
        self.reply(PAGES.get(self.path, ""))

    def do_POST(self) -> None:
        Path("signed").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply("<h1>Welcome aboard</h1>")

    def reply(self, page: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        if self.path == "/file":
            self.send_header("Content-Disposition", "attachment; filename=chart.txt")
        self.end_headers()
        self.wfile.write(page.encode())


server = ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
Path("listening").touch()
server.serve_forever()
