"""Invoices, emails and adverts with dates, amounts and absent fields.

A language model wrote the texts and labelled them, and all in them is invented. The first `TUNING` of each kind were
looked at while the defaults of `extract` were chosen, and the figures leave them out.
"""

# ruff: noqa: E501 - a text is easier to check against its label on one line.

import datetime as dt
from typing import Any, Literal

from pydantic import BaseModel, Field

TUNING = 6


class Item(BaseModel):
    product: str
    quantity: int | None = None


class Invoice(BaseModel):
    invoice_number: str
    vendor: str = Field(description="The company that sent the invoice")
    customer: str | None = None
    issue_date: dt.date | None = None
    due_date: dt.date | None = None
    tax: float | None = None
    total: float
    items: list[Item] = []


class Email(BaseModel):
    sender_name: str = Field(description="Who wrote the email")
    recipient_name: str | None = Field(None, description="Whom it greets")
    company: str | None = None
    phone: str | None = None
    meeting_date: dt.date | None = None
    meeting_place: str | None = None
    budget: float | None = None
    purpose: Literal["meeting", "complaint", "job application", "order"]


class Advert(BaseModel):
    product: str = Field(description="What is for sale")
    price: float | None = None
    colour: str | None = None
    town: str | None = None
    seller_name: str | None = None
    phone: str | None = None
    available_from: dt.date | None = None
    free_delivery: bool | None = None


def _items(*items: tuple[str, int | None]) -> list[dict[str, Any]]:
    return [{"product": product, "quantity": quantity} for product, quantity in items]


# The values are in the order of the fields.
# fmt: off
_INVOICES = [
    ("Invoice A-2291 from Halden Tools to Brook Farm, issued 7 June 2023. Two chainsaws and 12 safety helmets. Total $1,099.",
     "A-2291", "Halden Tools", "Brook Farm", "2023-06-07", None, None, 1099, _items(("chainsaws", 2), ("safety helmets", 12))),
    ("Kessler Druck GmbH\nInvoice no. 4471\nDate: 21.11.2024\n500 x brochures\nVAT 197,10 EUR\nTotal 1.234,50 EUR",
     "4471", "Kessler Druck GmbH", None, "2024-11-21", None, 197.1, 1234.5, _items(("brochures", 500))),
    ("Please pay invoice INV-0093 by March 3, 2025. The amount owed to Lumen Studio is £640.00.",
     "INV-0093", "Lumen Studio", None, None, "2025-03-03", None, 640, []),
    ("INVOICE #88120\nFrom: Pacific Crate Co.\nBill to: Marlow Bakery\nIssued: Jan 15, 2024\nDue: Feb 14, 2024\n40 wooden pallets\n6 rolls of wrap\nTax: $86.40\nTotal due: $1,166.40",
     "88120", "Pacific Crate Co.", "Marlow Bakery", "2024-01-15", "2024-02-14", 86.4, 1166.4, _items(("wooden pallets", 40), ("rolls of wrap", 6))),
    ("Norvik Marine has billed Tessa Quill 2,450 dollars for three life rafts. The invoice, NM-77, is dated 2022-09-30.",
     "NM-77", "Norvik Marine", "Tessa Quill", "2022-09-30", None, None, 2450, _items(("life rafts", 3))),
    ("Reminder: our invoice 2023/114 of 14th August 2023 for €385.20 (including €64.20 tax) is still open. Regards, Olivar Catering",
     "2023/114", "Olivar Catering", None, "2023-08-14", None, 64.2, 385.2, []),
    ("Invoice B-5507, sent by Fenwick Glass to Hotel Aurora on 19 April 2024, covers eight mirrors. Amount payable: $3,280.",
     "B-5507", "Fenwick Glass", "Hotel Aurora", "2024-04-19", None, None, 3280, _items(("mirrors", 8))),
    ("Brandt Elektro AG\nInvoice 90312\nCustomer: Studio Nord\nInvoice date 28.02.2025\nPayable by 30.03.2025\n4 x ceiling lamps\nTotal 2.018,75 EUR",
     "90312", "Brandt Elektro AG", "Studio Nord", "2025-02-28", "2025-03-30", None, 2018.75, _items(("ceiling lamps", 4))),
    ("Your invoice from Cloudberry Hosting is ready. Number: CH-10442. Total: $29.99. Payment is due on December 1, 2024.",
     "CH-10442", "Cloudberry Hosting", None, None, "2024-12-01", None, 29.99, []),
    ("TAX INVOICE 00731\nSupplier: Redgum Timber\nSold to: Ashby Builders\nDate: 23/05/2023\nItems: 60 oak boards, 15 fence posts, 2 gates\nTax $412.00\nTOTAL $4,532.00",
     "00731", "Redgum Timber", "Ashby Builders", "2023-05-23", None, 412, 4532, _items(("oak boards", 60), ("fence posts", 15), ("gates", 2))),
    ("Attached is invoice T-18 for £1,250, for five piano lessons. Kindly settle it by 9 October 2025. Thank you, Larkin Music School",
     "T-18", "Larkin Music School", None, None, "2025-10-09", None, 1250, _items(("piano lessons", 5))),
    ("Sunfield Seeds, invoice SS-3020 to Greta Holm. Issued on Sept 12, 2022. Subtotal $180.00, tax $14.40, total $194.40.",
     "SS-3020", "Sunfield Seeds", "Greta Holm", "2022-09-12", None, 14.4, 194.4, []),
    ("Invoice number: 6654\nVendor: Atlas Office Supply\n10 desk chairs\n3 filing cabinets\nGrand total: USD 12,480.00",
     "6654", "Atlas Office Supply", None, None, None, None, 12480, _items(("desk chairs", 10), ("filing cabinets", 3))),
    ("On 2 February 2026 Meridian Freight invoiced Copper Kettle Ltd for $7,905.50 under number MF-2026-08. It falls due on 4 March 2026.",
     "MF-2026-08", "Meridian Freight", "Copper Kettle Ltd", "2026-02-02", "2026-03-04", None, 7905.5, []),
    ("Vesta Plumbing - Invoice VP412 - 17 Nov 2023\nFor: Daniel Osei\nOne boiler, two radiators\nVAT: £430\nTotal to pay: £2,580",
     "VP412", "Vesta Plumbing", "Daniel Osei", "2023-11-17", None, 430, 2580, _items(("boiler", 1), ("radiators", 2))),
    ("This is a final notice from Harbor Dental about invoice 55019. You owe $315.",
     "55019", "Harbor Dental", None, None, None, None, 315, []),
    ("Atelier Rousseau, invoice F-209, dated 16.07.2024, for Villa Mimosa: 24 linen napkins. Total 1.440,00 €, of which tax 240,00 €.",
     "F-209", "Atelier Rousseau", "Villa Mimosa", "2024-07-16", None, 240, 1440, _items(("linen napkins", 24))),
    ("Pinecrest Software\nInvoice PS-7781\nBilled to Delta Clinics\nDue date: 2025-06-30\n25 user licences\nAmount due $18,750",
     "PS-7781", "Pinecrest Software", "Delta Clinics", None, "2025-06-30", None, 18750, _items(("user licences", 25))),
]
_EMAILS = [
    ("Hi Tom,\nCould we meet on 7 June 2023 at the Corner Cafe to go over the plans?\nBest,\nAlice Wong\nWong Design, 555-0142",
     "Alice Wong", "Tom", "Wong Design", "555-0142", "2023-06-07", "Corner Cafe", None, "meeting"),
    ("The kettle that you sent leaks, and nobody answers my calls. I want my money back.\nRuth Adeyemi",
     "Ruth Adeyemi", None, None, None, None, None, None, "complaint"),
    ("Dear Ms Patel,\nI would like to apply for the post of junior accountant. My CV is attached, and you can reach me on 020 7946 0321.\nYours sincerely,\nOwen Price",
     "Owen Price", "Ms Patel", None, "020 7946 0321", None, None, None, "job application"),
    ("Hello Marco, we would like to order new uniforms for our staff. We can spend up to $4,500. Thanks, Hannah Berg, Seaside Hotels",
     "Hannah Berg", "Marco", "Seaside Hotels", None, None, None, 4500, "order"),
    ("Team, the kickoff is on 21.11.2024 in Room 4B. The budget for the project is 12.500,00 EUR. Jonas Keller",
     "Jonas Keller", "Team", None, None, "2024-11-21", "Room 4B", 12500, "meeting"),
    ("Dear Sam,\nAre you free for lunch on March 14, 2025? I'd like to talk about the contract.\nPriya",
     "Priya", "Sam", None, None, "2025-03-14", None, None, "meeting"),
    ("Hi Elena,\nLet's get together on 3 September 2024 at the city library to review the draft.\nCheers,\nMark Dolan\nDolan Press",
     "Mark Dolan", "Elena", "Dolan Press", None, "2024-09-03", "city library", None, "meeting"),
    ("Dear Mr Ferris, your driver left my parcel in the rain for the third time. This is unacceptable. Call me on 555-0177. Nadia Karim",
     "Nadia Karim", "Mr Ferris", None, "555-0177", None, None, None, "complaint"),
    ("Good morning,\nI am writing to apply for the warehouse job that you advertised. I can start at once.\nKind regards,\nLuis Ortega",
     "Luis Ortega", None, None, None, None, None, None, "job application"),
    ("Hello Grace,\nPlease send us 200 printed mugs. Our budget is £1,200.\nRegards,\nPeter Lang\nNorthgate School\nTel. 0161 496 0555",
     "Peter Lang", "Grace", "Northgate School", "0161 496 0555", None, None, 1200, "order"),
    ("Hi Yusuf, the board will meet on Oct 22, 2025 in the Maple Suite. We have $25,000 to allocate. See you there, Carol Finch",
     "Carol Finch", "Yusuf", None, None, "2025-10-22", "Maple Suite", 25000, "meeting"),
    ("Dear Ingrid,\nShall we move our call to 18.03.2026? My number is +49 30 5550 1234.\nFelix Braun, Braun Logistik",
     "Felix Braun", "Ingrid", "Braun Logistik", "+49 30 5550 1234", "2026-03-18", None, None, "meeting"),
    ("I have been charged twice for the same month and I am very unhappy about it. Please fix this today.\nSimon Achebe\nAchebe Consulting",
     "Simon Achebe", None, "Achebe Consulting", None, None, None, None, "complaint"),
    ("Dear Dr Moss,\nPlease consider me for the research assistant position in your lab. I attach two references.\nSincerely,\nMei Tanaka\n555-0190",
     "Mei Tanaka", "Dr Moss", None, "555-0190", None, None, None, "job application"),
    ("Hey Ben, we want to buy six laptops for the new office and can go up to 9,000 dollars. Can you ship this week? Thanks! Zoe Hart at Brightline Media",
     "Zoe Hart", "Ben", "Brightline Media", None, None, None, 9000, "order"),
    ("Dear all,\nThe annual review takes place on the 5th of May 2024 at Linden Hall.\nAnita Rao",
     "Anita Rao", "all", None, None, "2024-05-05", "Linden Hall", None, "meeting"),
    ("Hello Victor,\nWe would like to place an order for forty crates of apples.\nBest wishes,\nClara Jensen\nJensen Juices",
     "Clara Jensen", "Victor", "Jensen Juices", None, None, None, None, "order"),
    ("Hi Kofi, can I visit you at your workshop on 2025-01-27 to discuss the kitchen? I have about €8,000 for it. Laura Bianchi, 555-0118",
     "Laura Bianchi", "Kofi", None, "555-0118", "2025-01-27", "your workshop", 8000, "meeting"),
]
_ADVERTS = [
    ("For sale: red mountain bike, hardly used. $1,099. Collect in Denver. Call Jake on 555-0133.",
     "mountain bike", 1099, "red", "Denver", "Jake", "555-0133", None, None),
    ("Sofa, grey, 450 euros, delivered free of charge. Available from 21.11.2024.",
     "Sofa", 450, "grey", None, None, None, "2024-11-21", True),
    ("Selling my piano because I am moving. Make me an offer! Ask for Miriam, Leeds.",
     "piano", None, None, "Leeds", "Miriam", None, None, None),
    ("Black laptop for £620, ready for pickup from 7 June 2023 in Bristol. No free delivery, sorry.",
     "laptop", 620, "Black", "Bristol", None, None, "2023-06-07", False),
    ("Caravan in good condition, 8.900,00 EUR. Phone 0171 5550 221.",
     "Caravan", 8900, None, None, None, "0171 5550 221", None, None),
    ("I have a white wedding dress to sell for two hundred dollars. Contact Sofia in Austin.",
     "wedding dress", 200, "white", "Austin", "Sofia", None, None, None),
    ("Blue kayak for sale, $1,350. I'm in Portland. Text Owen at 555-0161.",
     "kayak", 1350, "Blue", "Portland", "Owen", "555-0161", None, None),
    ("Washing machine, 120 euros, free delivery. It can go from 15.04.2025.",
     "Washing machine", 120, None, None, None, None, "2025-04-15", True),
    ("Anyone want a green armchair? Best offer takes it. Message Harriet.",
     "armchair", None, "green", None, "Harriet", None, None, None),
    ("Selling a silver trumpet in Glasgow for £275. Available from 2 August 2024. Ring 0141 496 0888.",
     "trumpet", 275, "silver", "Glasgow", None, "0141 496 0888", "2024-08-02", None),
    ("Tractor for sale near Salzburg. Price: 23.500,00 EUR. Delivery costs extra. Seller: Georg Huber.",
     "Tractor", 23500, None, "Salzburg", "Georg Huber", None, None, False),
    ("Must go: dining table, brown, only eighty dollars!",
     "dining table", 80, "brown", None, None, None, None, None),
    ("Nina is selling her electric scooter in Lisbon. It will be available on March 9, 2026, and she will deliver it for free.",
     "electric scooter", None, None, "Lisbon", "Nina", None, "2026-03-09", True),
    ("Telescope, as new, asking $2,400 or near offer. Call 555-0109 after six.",
     "Telescope", 2400, None, None, None, "555-0109", None, None),
    ("Yellow tent, used twice. 95 pounds. Pick up in York from 1st July 2025. Ask for Callum.",
     "tent", 95, "Yellow", "York", "Callum", None, "2025-07-01", None),
    ("We are selling our fishing boat for $14,999. It is moored in Halifax. Phone Rita on 555-0186.",
     "fishing boat", 14999, None, "Halifax", "Rita", "555-0186", None, None),
    ("Pink pushchair for sale at €65.50, with free delivery in Utrecht.",
     "pushchair", 65.5, "Pink", "Utrecht", None, None, None, True),
    ("Sewing machine available from 2024-10-12. Write to Abdul for the price.",
     "Sewing machine", None, None, None, "Abdul", None, "2024-10-12", None),
]
# fmt: on

CASES: dict[type[BaseModel], list[tuple[str, dict[str, Any]]]] = {
    kind: [(text, dict(zip(kind.model_fields, values, strict=True))) for text, *values in rows]
    for kind, rows in ((Invoice, _INVOICES), (Email, _EMAILS), (Advert, _ADVERTS))
}
