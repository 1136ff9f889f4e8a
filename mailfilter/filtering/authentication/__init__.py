"""SPF, DKIM, DMARC and ARC."""
