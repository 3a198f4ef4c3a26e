insert into people values
  (1, 'oakline', 'elm-court', 'resident', 'Ana', 'ana@example.com'),
  (2, 'oakline', 'elm-court', 'owner', 'Bo', 'bo@example.com'),
  (3, 'oakline', 'mill-yard', 'resident', 'Cy', 'cy@example.com');

select sendledger.set_brand('oakline', from_name => 'Oakline Homes', variables => '{"name": "Oakline Homes"}');

-- The first rule that matches chooses the queue.
select sendledger.set_support_rules('[
  {"queue": "owner-relations", "tenant": "oakline", "labels": {"role": "owner"}},
  {"queue": "elm-court-office", "tenant": "oakline", "labels": {"property": "elm-court"}},
  {"queue": "oakline-helpdesk", "tenant": "oakline"}
]');
