"""What a mailbox name, a special-use attribute, a flag or a Gmail label says about a message."""

import re
import unicodedata
from collections.abc import Iterable
from enum import Flag, auto
from functools import cache, lru_cache


class Role(Flag):
    NONE = 0
    JUNK = auto()
    NOT_JUNK = auto()  # a name such as `Spam/Ham`, which cancels the levels above it
    AMBIGUOUS = auto()  # a name that mentions spam but is no known junk mailbox
    SENT = auto()
    TRASH = auto()
    DRAFT = auto()
    CHAT = auto()
    VIRTUAL = auto()
    DELETED = auto()


_NAMES = {
    Role.JUNK: """
        junk, junk mail, junk email, junk folder, junkbox, spam, spams, spam mail, spam folder, spambox, bulk mail,
        caughtspam, learn spam, learn as spam, spamverdacht, spamordner, unerwünscht, unerwünschte e-mail,
        courrier indésirable, courriers indésirables, indésirable, indésirables, éléments indésirables, pourriel,
        pourriels, correo no deseado, correo electrónico no deseado, no deseado, no deseados, correo basura,
        correu brossa, posta indesiderata, indesiderata, lixo eletrônico, lixo electrónico, e-mail de lixo,
        correio não solicitado, e-mail não solicitado, ongewenste e-mail, ongewenst, ongewenste berichten,
        skräppost, skräp, søppelpost, søppelepost, uønsket e-post, uønsket mail, uønsket post, uønsket, roskaposti,
        roskapostit, rämpspost, wiadomości-śmieci, niechciane, nevyžádaná pošta, nevyžádaná, nevyžiadaná pošta,
        levélszemét, e-mail nedorit, mesaje nedorite, neželjena pošta, neželena pošta, bezvrijedna e-pošta,
        šlamštas, mēstules, gereksiz, gereksiz e-posta, önemsiz, önemsiz e-posta, istenmeyen, istenmeyen e-posta,
        спам, нежелательная почта, небажана пошта, нежелана поща, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, דואר זבל,
        ספאם, البريد العشوائي, بريد عشوائي, البريد غير الهام, الرسائل غير المرغوب فيها, هرزنامه, स्पैम, जंक ईमेल,
        迷惑メール, 垃圾邮件, 垃圾郵件, 垃圾信件, 스팸, 스팸함, 스팸 메일함, 스팸편지함, 정크 메일, อีเมลขยะ,
        จดหมายขยะ, สแปม, thư rác, email sampah""",
    Role.NOT_JUNK: """
        ham, not spam, no spam, non-spam, not junk, non-junk, learn ham, learn as ham, false positive,
        false positives, kein spam""",
    Role.AMBIGUOUS: "bulk, quarantine, quarantäne, phishing, virus",
    Role.TRASH: """
        trash, bin, deleted, deleted items, deleted messages, expunged, recycle bin, papierkorb, gelöscht,
        gelöschte elemente, gelöschte objekte, corbeille, éléments supprimés, papelera, elementos eliminados,
        paperera, cestino, posta eliminata, lixeira, lixo, itens excluídos, itens eliminados, prullenbak,
        prullenmand, verwijderde items, papperskorg, papperskorgen, borttaget, borttagna objekt, papirkurv,
        slettet post, slettede elementer, roskakori, poistetut, prügikast, kosz, elementy usunięte, koš,
        odstraněná pošta, kuka, törölt elemek, coș de gunoi, elemente șterse, smeće, çöp, çöp kutusu,
        silinmiş öğeler, корзина, удаленные, кошик, видалені, кошче, κάδος απορριμμάτων, διαγραμμένα, אשפה,
        פריטים שנמחקו, المهملات, سلة المهملات, العناصر المحذوفة, ट्रैश, ゴミ箱, ごみ箱, 削除済みアイテム,
        已删除邮件, 已删除, 废纸篓, 垃圾桶, 垃圾箱, 刪除的郵件, 휴지통, 지운 편지함, ถังขยะ, thùng rác, sampah""",
    Role.SENT: """
        sent, sent items, sent mail, sent messages, gesendet, gesendete elemente, gesendete objekte, envoyés,
        éléments envoyés, messages envoyés, enviados, enviadas, enviado, elementos enviados, itens enviados,
        e-mails enviados, enviats, inviata, inviati, posta inviata, verzonden, verzonden items, verzonden berichten,
        skickat, skickade objekt, sendt, sendt post, sendte elementer, lähetetyt, saadetud, wysłane,
        elementy wysłane, odeslané, odeslaná pošta, odoslané, elküldött, elküldött elemek, elküldött levelek,
        trimise, elemente trimise, poslano, gönderilenler, gönderilmiş öğeler, gönderilmiş postalar, отправленные,
        надіслані, изпратени, απεσταλμένα, נשלח, דואר יוצא, פריטים שנשלחו, البريد المرسل, العناصر المرسلة, भेजे गए,
        送信済み, 送信済みメール, 送信済みアイテム, 送信済みトレイ, 已发送, 已发送邮件, 已发邮件, 寄件備份,
        보낸편지함, ส่งแล้ว, đã gửi, thư đã gửi, terkirim""",
    Role.DRAFT: """
        draft, drafts, templates, outbox, unsent messages, entwurf, entwürfe, postausgang, brouillon, brouillons,
        boîte d'envoi, borrador, borradores, bandeja de salida, esborranys, bozze, rascunho, rascunhos, concepten,
        utkast, kladder, luonnokset, mustandid, robocze, kopie robocze, wersje robocze, szkice, koncepty,
        piszkozatok, ciorne, skice, taslaklar, черновики, чернетки, чернови, πρόχειρα, טיוטות, المسودات, مسودات,
        ड्राफ़्ट, 下書き, 草稿, 草稿箱, 임시보관함, ร่างจดหมาย, thư nháp, draf""",
    Role.CHAT: """
        chat, chats, tchat, tchats, conversation history, czaty, chaty, чат, чаты, チャット, 聊天, 聊天记录, 채팅""",
}
# RFC 6154 and RFC 8457.
_SPECIAL_USES = {
    "\\junk": Role.JUNK,
    "\\sent": Role.SENT,
    "\\trash": Role.TRASH,
    "\\drafts": Role.DRAFT,
    "\\all": Role.VIRTUAL,
    "\\flagged": Role.VIRTUAL,
    "\\important": Role.VIRTUAL,
}
_WORD = re.compile(r"[^\W\d_]+")
_MAX_AMBIGUOUS_WORD_COUNT = 3  # Takeout's "All mail Including Spam and Trash" is longer


def inherit_role(parent_role: Role, level_names: Iterable[str]) -> Role:
    """The role of the mailbox that is `level_names` below a mailbox with `parent_role`."""
    role = parent_role
    for level_role in map(_classify_name, level_names):
        role = role & ~(Role.JUNK | Role.AMBIGUOUS) if level_role is Role.NOT_JUNK else role | level_role
    return role


def classify_special_uses(attributes: Iterable[str]) -> Role:
    role = Role.NONE
    for attribute in attributes:
        role |= _SPECIAL_USES.get(attribute.lower(), Role.NONE)
    return role


def classify_flags(flags: Iterable[str]) -> Role:
    """IMAP flags and keywords. Mail clients set `$NotJunk` unasked, so it only cancels `$Junk`."""
    names = {flag.lower().removeprefix("$") for flag in flags}
    role = Role.JUNK if "junk" in names and names.isdisjoint(("notjunk", "nonjunk")) else Role.NONE
    if "\\deleted" in names:
        role |= Role.DELETED
    if "\\draft" in names:
        role |= Role.DRAFT
    return role


@lru_cache(maxsize=4096)
def _classify_name(name: str) -> Role:
    words = _split_words(name)
    if role := _index_names().get("".join(words)):
        return role
    mentions_spam = len(words) <= _MAX_AMBIGUOUS_WORD_COUNT and not {"spam", "junk"}.isdisjoint(words)
    return Role.AMBIGUOUS if mentions_spam else Role.NONE


def _split_words(name: str) -> list[str]:
    """Ignores case, accents, digits and punctuation, so that `Junk-E-Mail 2025` equals `junk email`."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return _WORD.findall("".join(letter for letter in letters if not unicodedata.combining(letter)))


@cache
def _index_names() -> dict[str, Role]:
    return {"".join(_split_words(name)): role for role, names in _NAMES.items() for name in names.split(",")}
