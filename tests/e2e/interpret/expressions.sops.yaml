apiVersion: v1
kind: Secret
metadata:
    name: escaped
stringData:
    hash: ENC[AES256_GCM,data:cHe9A+akINzD,iv:j00m8K3y4mtYpQyHp6Wyjcj0XVywInKyEKMF8bU/sX4=,tag:+c1cmBXODHpmQC9VxZx6Pw==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBHajEwQWw4Y3VQTW0vVWNw
            RVlpc3QxTllCcE5WOWRKYjhZSXhVOW1hQ0hRCklhOTJLcDJVTGpBK2JJeG5rdDUw
            QzgrT1dGYjk1YllGbHduV28zaW1USDAKLS0tIDZUM0E0S1JvSFBvWUVaTDd2WGlx
            SFpSKzVkb1BtVXJpSWxza2swZmxkNHcKLpgIl8b22FRRDsrwkro4EhAH6FY0B9tj
            DoG5CbCA3l1XCs02Y3+9VyaveFWVosrs+5XKUOBtRKGX6uBScSdm7g==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1rvynasmxs2xm3lvfpjjkjh0vy2a8k4k6jqk3wyzrn7q9jeuq2sgq9dx0f5
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2027-01-09T03:11:12Z"
    mac: ENC[AES256_GCM,data:7V8/vSVUHHZJGWr6oVL8mAJp1gkPXdB+yZdnzKgutI2wqLxrjJ8CqAfFJltI/6Lvq/UA2U4mkuZIDqDA/J8elbsSyILyLx2EfrzDKB/enmohdJb0xwlOzhbASPJLJgBqjqllDXK05zOMHuFd0hHgXQX1Fr9Ua/6HY9Kwduhv7Qw=,iv:gf/Jp9Swt9f9YijFJPwxgUwh3byT4pvR/S+uxszGQuU=,tag:AfvEiwa2zIfglmg5ZQ3hng==,type:str]
    version: 3.13.1
---
apiVersion: v1
kind: Secret
metadata:
    name: expression
stringData:
    url: ENC[AES256_GCM,data:rinmGuhULk4vTWJrhpoQKJ4G2Qdnf4hU,iv:1l9BCujuQy3f2lRFkihqr253pqX3Tlq7guW/oMe9YDE=,tag:92ExksUUQCv67Uta6v4KhA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBHajEwQWw4Y3VQTW0vVWNw
            RVlpc3QxTllCcE5WOWRKYjhZSXhVOW1hQ0hRCklhOTJLcDJVTGpBK2JJeG5rdDUw
            QzgrT1dGYjk1YllGbHduV28zaW1USDAKLS0tIDZUM0E0S1JvSFBvWUVaTDd2WGlx
            SFpSKzVkb1BtVXJpSWxza2swZmxkNHcKLpgIl8b22FRRDsrwkro4EhAH6FY0B9tj
            DoG5CbCA3l1XCs02Y3+9VyaveFWVosrs+5XKUOBtRKGX6uBScSdm7g==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1rvynasmxs2xm3lvfpjjkjh0vy2a8k4k6jqk3wyzrn7q9jeuq2sgq9dx0f5
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2027-01-09T03:11:12Z"
    mac: ENC[AES256_GCM,data:7V8/vSVUHHZJGWr6oVL8mAJp1gkPXdB+yZdnzKgutI2wqLxrjJ8CqAfFJltI/6Lvq/UA2U4mkuZIDqDA/J8elbsSyILyLx2EfrzDKB/enmohdJb0xwlOzhbASPJLJgBqjqllDXK05zOMHuFd0hHgXQX1Fr9Ua/6HY9Kwduhv7Qw=,iv:gf/Jp9Swt9f9YijFJPwxgUwh3byT4pvR/S+uxszGQuU=,tag:AfvEiwa2zIfglmg5ZQ3hng==,type:str]
    version: 3.13.1
