"""Kinds of domain whose registered name says nothing about who controls an address or a page."""

FREE_MAIL_NAMES = frozenset(
    """gmail googlemail yahoo ymail rocketmail hotmail outlook live msn aol icloud me mail email gmx web t-online
    yandex ya rambler inbox list bk proton protonmail pm tutanota tuta zoho zohomail fastmail qq foxmail 163 126 sina
    yeah naver daum hanmail rediffmail libero virgilio orange wanadoo laposte free seznam wp o2 onet interia uol bol
    terra comcast verizon sbcglobal btinternet""".split()  # noqa: SIM905
)  # the first label of the registered domain, since many providers have one domain in each country

SHARED_HOSTING_DOMAINS = frozenset(
    """amazonaws.com appspot.com azurewebsites.net azurefd.net backblazeb2.com blogspot.com cloudfunctions.net
    digitaloceanspaces.com duckdns.org dweb.link firebaseapp.com fleek.co github.io glitch.me godaddysites.com
    googleapis.com herokuapp.com ipfs.io linodeobjects.com myqcloud.com netlify.app ngrok.io ngrok-free.app
    onmicrosoft.com onrender.com pages.dev r2.dev repl.co replit.app run.app surge.sh translate.goog
    trycloudflare.com vercel.app web.app webflow.io weebly.com windows.net wixsite.com workers.dev
    000webhostapp.com aliyuncs.com sa.com za.com ru.com uk.com us.com""".split()  # noqa: SIM905
)

URL_SHORTENER_DOMAINS = frozenset(
    """bit.ly bit.do buff.ly clck.ru cutt.ly goo.gl goo.su is.gd lnkd.in ow.ly qrco.de rb.gy rebrand.ly s.id
    shorturl.at t.co t.ly tiny.cc tinyurl.com u.to v.gd""".split()  # noqa: SIM905
)

# Any other top-level domain of more than two letters was delegated after 2000. The last four are reserved (RFC 2606).
ORIGINAL_TOP_LEVEL_DOMAINS = frozenset(
    ("com", "org", "net", "edu", "gov", "mil", "int", "example", "test", "invalid", "localhost")
)
