# At delivery, after the user's own rules: file tagged mail into the \Junk mailbox. This sends no feedback.
require ["fileinto", "mailbox", "special-use"];

if header :is "X-Spam-Flag" "YES" {
  fileinto :specialuse "\\Junk" :create "Junk";
}
