# After an IMAP COPY, MOVE or APPEND: queue the message for mailfilter, as spam if it entered a junk
# mailbox, and as ham if it left one for any mailbox but a trash mailbox.
require ["copy", "environment", "imapsieve", "special-use", "variables", "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

if environment :matches "imap.user" "*" { set "user" "${1}"; }
if environment :matches "imap.mailbox" "*" { set "target" "${1}"; }
# Dovecot 2.4 crashes if a script reads mailbox-from during an APPEND.
if environment :is "imap.cause" "COPY" {
  if environment :matches "vnd.dovecot.mailbox-from" "*" { set "source" "${1}"; }
}

# Clients also create junk and trash mailboxes that have no special-use attribute, so names count too.
set "target_name" "${target}";
set "source_name" "${source}";
if string :matches "${target}" ["INBOX.*", "INBOX/*"] { set "target_name" "${1}"; }
if string :matches "${source}" ["INBOX.*", "INBOX/*"] { set "source_name" "${1}"; }
set "junk_names" "|Junk|Junk E-mail|Junk Email|Junk-E-Mail|Spam|";
set "trash_names" "|Trash|Bin|Deleted|Deleted Items|Deleted Messages|Papierkorb|Gelöschte Elemente|Gelöschte Objekte|Corbeille|Éléments supprimés|Papelera|Elementos eliminados|Cestino|Posta eliminata|Lixeira|Itens Excluídos|Prullenbak|Verwijderde items|Kosz|Papperskorg|Корзина|Удаленные|ゴミ箱|已删除|";

if anyof (specialuse_exists "${target}" "\\Junk", string :contains "${junk_names}" "|${target_name}|") {
  pipe :copy "queue-feedback" ["spam", "${user}"];
} elsif string :is "${source}" "" {
  stop;
} elsif anyof (specialuse_exists "${target}" "\\Trash", string :contains "${trash_names}" "|${target_name}|") {
  stop;
} elsif anyof (specialuse_exists "${source}" "\\Junk", string :contains "${junk_names}" "|${source_name}|") {
  pipe :copy "queue-feedback" ["ham", "${user}"];
}
