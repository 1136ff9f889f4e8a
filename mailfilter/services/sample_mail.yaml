# Model-written mail for `mailfilter demo`. `weight` is the relative frequency, and {n} becomes a number.
ham:
  - from: Maya Lindqvist <maya@northwind.example>
    subject: "Re: Draft agenda for Thursday"
    weight: 9
    text: |
      Thanks, this looks right to me. Could we move the budget item to the start? Priya has to leave at eleven,
      and we need her numbers before we decide on the hiring plan.

      Maya
  - from: Tomás Ferreira <tomas@harbourbooks.example>
    subject: Proofs of chapter {n} are ready
    weight: 7
    text: |
      Hi,

      I have put the corrected proofs in our shared directory. The two figures that you flagged are redrawn, and the
      index is still missing. Let me know by Friday if anything else needs changing.

      Best,
      Tomás
  - from: Acme Billing <billing@acme.example>
    subject: Invoice {n} from Acme Supplies
    weight: 5
    text: |
      Hello,

      Your invoice {n} for last month's office supplies is ready in your Acme account. The total is 412.80 EUR, and
      it is due in 30 days: https://acme.example/invoices/{n}

      Acme Supplies, accounts team
  - from: Forge CI <builds@forge.example>
    subject: "[storefront] Build {n} passed on main"
    weight: 9
    text: |
      Build {n} of storefront passed in 6 minutes. 1,204 tests ran, and none failed.
      Commit: Fix rounding of shipping costs
      Log: https://forge.example/storefront/builds/{n}
  - from: Parcelway <tracking@parcelway.example>
    subject: Your parcel {n} arrives tomorrow
    weight: 6
    text: |
      Your parcel from Harbour Books has left our depot, and arrives tomorrow between 9:00 and 13:00.
      To choose another day, visit https://parcelway.example/track/{n}
  - from: Katrin Vogel <katrin@vogel-architekten.example>
    subject: Termin für die Baubesprechung
    weight: 5
    text: |
      Guten Tag,

      passt Ihnen der kommende Dienstag um 14 Uhr? Ich bringe die geänderten Pläne für das Treppenhaus mit.

      Viele Grüße
      Katrin Vogel
  - from: The Allotment Letter <editor@allotment.example>
    subject: "Issue {n}: what to sow under glass this month"
    weight: 6
    text: |
      Broad beans and early peas can go into pots now. In this issue we also compare three ways of keeping a cold
      frame above freezing, and answer a reader's question about leek rust.

      Read it on the web: https://allotment.example/issues/{n}
      Unsubscribe: https://allotment.example/preferences
  - from: Railway Bookings <tickets@railway.example>
    subject: Booking {n} is confirmed
    weight: 4
    text: |
      Thank you for booking with Railway. Your train leaves on Monday at 07:42 from platform 3. You have seat 41 in
      coach 6. Your ticket is at https://railway.example/bookings/{n}
  - from: Corner Cycles <offers@cornercycles.example>
    subject: "Last chance: 40% off winter clearance, today only!"
    weight: 3
    text: |
      Our biggest sale of the year ends tonight! Save up to 40% on lights, jackets and tyres, with free shipping on
      every order. Click here to claim your discount: https://click.mailer.example/c/{n}

      To be removed from our mailing list, reply with STOP.
  - from: Daniel Osei <d.osei@freightline.example>
    subject: Payment advice {n}
    weight: 2
    text: |
      Dear Sir,

      Kindly confirm receipt of our transfer of USD 18,400 to your bank account, and send the shipping documents.

      Daniel Osei
spam:
  - from: Claims Office <agent@global-prize.example>
    subject: Congratulations!!! You have been selected to claim $4,500,000
    weight: 3
    text: |
      Dear friend,

      You are the lucky winner of our international lottery promotion! To claim your cash prize of US$4,500,000
      kindly send your full name, address and bank details to our claims agent. 100% risk free. Act now!
  - from: IT Helpdesk <notice@secure-mailbox-{n}.example>
    subject: "Final warning: your mailbox will be closed today"
    weight: 5
    text: |
      Dear user,

      Your password expires today, and 7 incoming messages are on hold. Verify your account now to keep the same
      password, or your mailbox will be permanently deleted.

      Verify now: http://192.0.2.77/webmail/login?id={n}
  - from: Parcel Service <info@redelivery-fee.example>
    subject: We could not deliver your package
    weight: 4
    text: |
      Dear customer, your package is waiting at our warehouse because of an unpaid customs fee of $1.99. Confirm
      your card details within 24 hours or it will be returned: http://pay-{n}.redelivery.example/confirm
  - from: Wealth Insider <vip@coin-profits.example>
    subject: Turn $250 into $19,000 in one week, guaranteed
    weight: 4
    text: |
      Banks HATE this secret bitcoin trading system! Thousands are earning huge profits from home with no experience.
      Only 9 places left. Click here to get rich now: http://go.fast-money.example/{n}
  - from: Online Pharmacy <sales@best-meds.example>
    subject: Cheap pills, no prescription needed, 80% off
    weight: 3
    text: |
      Lowest prices on viagra and weight loss pills. Discreet worldwide shipping, bonus pills with every order.
      Order now: http://shop.pills-{n}.example
  - from: Rachel Moore <rachel@growth-ranking.example>
    subject: Quick question about your website
    weight: 3
    text: |
      Hi,

      I noticed a few errors on your website that keep it off the first page of search results. May I send you a
      proposal and our price list?

      Rachel
  - from: Chief Executive <office@exec-desk.example>
    subject: Are you at your desk?
    weight: 2
    text: |
      I need you to handle something for me before my meeting ends. Reply with your mobile number.
