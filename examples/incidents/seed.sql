insert into engineers values
  (1, 'ana@example.com', 'Ana', 'payments'), (2, 'bo@example.com', 'Bo', 'payments'), (3, 'cy@example.com', 'Cy', 'search');
insert into monitors values (1, 'Checkout', 'payments');
