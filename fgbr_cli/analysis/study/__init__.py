"""A traffic study: its sections, its workbook's data sheets and its review."""
